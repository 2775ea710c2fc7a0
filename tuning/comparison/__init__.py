"""Selections, summaries, the recommended model and output formats, computed from a sweep's records."""
