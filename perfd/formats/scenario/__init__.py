"""Scenario files: reading and checking them."""
