"""What runs in a setting: an agent, a program, a guest or a scenario."""
