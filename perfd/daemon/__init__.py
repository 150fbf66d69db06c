"""The service: listeners, connections, and the machines that they share."""
