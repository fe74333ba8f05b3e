"""What follows a decision: nominations, prebind work, binds and evictions."""
