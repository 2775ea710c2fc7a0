"""Settings, the YAML loader, defaults, the planner and the cost estimate."""
