"""A model of how Linux's perf_event core dispatches work between CPUs.

The supported Python surface is `perfd.testing` and the `perfd_client` package.
"""

__version__ = "0.3.0"
