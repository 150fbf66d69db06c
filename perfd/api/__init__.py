"""The method table. It feeds dispatch, help, the schema and the client's typed methods."""

from perfd.api import events, guests, machines, races, stats, sysfs, tasks  # noqa: F401 - fill it
from perfd.api.table import METHODS, Method, find_method

__all__ = ["METHODS", "Method", "find_method"]
