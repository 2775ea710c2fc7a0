"""Defaults that the settings model shares with the rules, without importing NumPy."""

DEFAULT_OBJECTIVE = "ce-mmd"
# The constants of ce-mmd in Lyu et al. (2023).
DEFAULT_ALPHA = 0.2
DEFAULT_BETA = 1.0
DEFAULT_WINDOW = (5.0, 50.0)
