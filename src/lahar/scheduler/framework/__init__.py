"""The hooks that plugins implement, and the configuration that selects them."""
