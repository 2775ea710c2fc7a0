"""Commands, terminal tables and the live progress display."""
