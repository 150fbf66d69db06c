"""A soak: many clients and faults against one daemon, judged from outside. See `driver`."""
