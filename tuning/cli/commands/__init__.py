"""The commands, one module each, so that each loads only what it needs."""
