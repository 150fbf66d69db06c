"""The driver behind `perfd load`. Its names are internal.

A seeded load from many connections runs with the read capabilities on, and then off. Each
connection has its own CPU and events, and no PMU runs out of counters, so the number of cross-calls
does not depend on how the connections interleave. That makes "avoided" checkable.
"""
