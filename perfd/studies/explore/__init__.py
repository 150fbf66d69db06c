"""Every order that a scenario's parallel blocks can run in."""
