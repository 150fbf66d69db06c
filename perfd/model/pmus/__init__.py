"""PMU drivers, behind the interface in `perfd.model.core.driver`."""
