"""The method table. It feeds dispatch, help, the schema and the client's typed methods."""

from perfd.api import events, files, guests, machines, races, stats, sysfs, tasks  # noqa: F401
from perfd.api.table import METHODS, Method, find_method

__all__ = ["METHODS", "Method", "find_method"]
