"""Finding other people's drivers, by their packages' entry points.

They are all loaded together, once. A daemon has that done before it listens, so a request only
picks among classes that are already there.
"""

import re
from functools import cache

from msgspec import ValidationError, convert, to_builtins

from perfd.errors import Refusal, no_such, quoted
from perfd.model.hardware.sysfs import PmuSpec, fault_in_name
from perfd.model.pmus.plugin import Driver, spec_of

ENTRY_POINT_GROUP = "perfd.drivers"
_ATTRIBUTES = {"moves_to_reader_of": "shared_by", "read": "read_from"}


@cache
def installed() -> dict[str, type[Driver] | str]:
    """Each name's driver, or why it cannot be used. One that is broken harms no other."""
    # It takes as long to import as a small scenario takes to run.
    from importlib.metadata import entry_points

    found: dict[str, type[Driver] | str] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
            problem = fault_in(entry.name, loaded)
        except Exception as error:
            problem = f"loading {entry.value} raised {type(error).__name__}: {error}"
        if entry.name in found:
            problem = "two installed packages have a driver of that name"
        found[entry.name] = problem or loaded
    return found


def installed_driver(name: str) -> type[Driver]:
    if (found := installed().get(name)) is None:
        raise Refusal("ENODEV", "plugins: " + no_such("installed driver", name, installed()))
    if isinstance(found, str):
        raise Refusal("ENODEV", f"plugins: {quoted(name)} cannot be used: {found}")
    return found


def fault_in(name: str, driver: object) -> str | None:
    """What is wrong with a driver's description of itself, if anything."""
    if not (isinstance(driver, type) and issubclass(driver, Driver)):
        return "it is not a subclass of perfd.drivers.Driver"
    if driver.rate is Driver.rate:
        return "it has no rate()"
    try:
        spec = convert(to_builtins(spec_of(name, driver)), PmuSpec)
        _, configs = spec.decode()
        for event in configs:
            spec.unit_of(event)
    except (ValidationError, Refusal, TypeError, ValueError) as error:
        return re.sub(r"`\$\.(\w+)", lambda at: f"`{_ATTRIBUTES.get(at[1], at[1])}", str(error))
    for each in (name, *spec.formats, *spec.events):
        if fault := fault_in_name(each):
            return fault
    for event in configs:
        for term in (each.partition("=")[0].strip() for each in spec.events[event].split(",")):
            if term not in spec.formats:
                return f"event {quoted(event)}: " + no_such("term", term, spec.formats)
    if spec.counters is not None and spec.counters < 1:
        return "counters must be at least 1, or None"
    if spec.counters is None and driver.fits is not Driver.fits:
        return "it has fits(), so it needs a number of counters"
    if driver.read_from != "cpu" and driver.shared_by is None:
        return "only a PMU that is shared_by some CPUs can be read from others"
    return None
