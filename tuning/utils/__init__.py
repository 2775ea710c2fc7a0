"""Errors, registries, plug-in loading, progress, seeding and text. Imports no heavy library."""
