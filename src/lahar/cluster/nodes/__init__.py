"""The nodes, as arrays with one row for each."""
