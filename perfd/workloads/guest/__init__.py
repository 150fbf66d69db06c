"""A guest under each kind of vPMU."""
