"""The changes to Linux that a machine's kernel can have or lack.

A change to how calls are dispatched is a `Change`, as a plug-in is. Other forms swap a driver, or
set one of the kernel's settings, as the machine is built.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from perfd.errors import Refusal, no_such, quoted
from perfd.model.core.change import Change
from perfd.model.core.driver import Pmu
from perfd.model.core.event import READ_ANY_CPU, READ_ON_CPUS
from perfd.model.core.routing import Series
from perfd.model.core.system import KernelSettings
from perfd.model.machine.changes import built_in, plugins
from perfd.model.machine.description import Description, Form
from perfd.model.pmus.intel_pt import IntelPt, MainlinePt, PostedPt
from perfd.model.pmus.vpa import PostedVpaPmu, VpaPmu, VpaTracepoint

#: The core follows this version of Linux.
MODELLED_LINUX = (6, 12)


class Variant(NamedTuple):
    """How a form differs from the default."""

    kernel: Callable[[KernelSettings], KernelSettings] = lambda kernel: kernel
    pmu: Callable[[Pmu], Pmu] = lambda pmu: pmu


class Known(NamedTuple):
    meaning: str
    source: str
    variants: Mapping[Form, Variant] = {}
    #: What is wrong with it as posted. Without one, that form is the same as the corrected one.
    fault: str | None = None
    default: Form = "corrected"
    #: Those that give ENOSYS without it.
    methods: tuple[str, ...] = ()
    #: For one that is off by default, the oldest Linux that is known to have it.
    since: tuple[int, int] | None = None
    #: Whether a real machine lacks it unless asked. Its `methods` work there all the same.
    only_if_asked: bool = False
    #: What it does to calls, unless it is absent.
    routes: type[Change] | None = None


def _driver(usual: type[Pmu], instead: type[Pmu]) -> Variant:
    return Variant(pmu=lambda pmu: instead(pmu.spec) if type(pmu) is usual else pmu)


def _posted(cap: int) -> dict[Form, Variant]:
    return {"as_posted": Variant(lambda k: k._replace(reads_when_off=k.reads_when_off | cap))}


_READS_WHEN_OFF = "read_local calls the driver for an event that is off, so its count goes on."

CHANGES = {
    "pt_local": Known(
        "VM entry stops the host's Intel PT event with _local calls, and exit restarts it.",
        '"perf/core: Expose perf_event_{en,dis}able_local()", 2022',
        {"absent": _driver(IntelPt, MainlinePt), "as_posted": _driver(IntelPt, PostedPt)},
        fault="The exit undoes a disable that a user made while the guest ran.",
        methods=("event.enable_local", "event.disable_local"),
        only_if_asked=True,
    ),
    "pause": Known(
        "One call disables, reads and resets an event.",
        '"perf/core: Provide a kernel-internal interface to pause perf_event", 2019',
        methods=("event.pause",),
    ),
    "guest_host_filter": Known(
        "An x86 counter can count in guests only, or in the host only.",
        '"perf, intel: Use GO/HO bits in perf-ctr" and its series, 2011',
        {"absent": Variant(lambda kernel: kernel._replace(filters_guests=False))},
    ),
    "read_any_cpu": Known(
        "A driver can let every CPU read its counters with no cross-call.",
        '"perf/core: Add support for PMUs that can be read from any CPU", 2018',
        _posted(READ_ANY_CPU),
        routes=built_in.ReadAnyCpu,
        fault=_READS_WHEN_OFF,
    ),
    "vpa_pmu": Known(
        "A PMU counts what nested guests cost a PowerVM partition.",
        '"powerpc/perf: Add perf interface to expose vpa counters", 2024',
        {"absent": _driver(VpaPmu, VpaTracepoint), "as_posted": _driver(VpaPmu, PostedVpaPmu)},
        fault="Each read counts the past again, and the first user to leave stops the others.",
    ),
    "readable_on_cpus": Known(
        "A driver can list the CPUs that read its counters with no cross-call.",
        '"perf/core: Add support for PMUs that can be read from more than 1 CPU", 2018',
        _posted(READ_ON_CPUS),
        routes=built_in.ReadableOnCpus,
        fault=_READS_WHEN_OFF,
    ),
    "group_ioctl": Known(
        "An ioctl on a whole group makes one cross-call, not one for each member.",
        "perfd's own proposal; no patch is modelled",
        routes=built_in.GroupIoctl,
        default="absent",
    ),
    # It is KVM's, so the vPMU client acts on it, from `machine.info`.
    "skip_paused": Known(
        "KVM does not pause or read a guest's counter that it has paused already.",
        '"KVM: x86/pmu: Introduce pmc->is_paused to reduce the call time of perf interfaces", 2021',
    ),
    "spare_sleeping": Known(
        "Enable, disable and a new period send no cross-call for a task that is not running.",
        "measured on Linux 7.3; Linux 6.12 lacks it",
        routes=built_in.SpareSleeping,
        default="absent",
        since=(7, 3),
    ),
}
#: Method → the change that adds it.
ADDED_BY = {method: name for name, change in CHANGES.items() for method in change.methods}


def _default_forms(description: Description) -> dict[str, Form]:
    return {
        name: "absent" if change.only_if_asked and description.kernel else change.default
        for name, change in CHANGES.items()
    }


def fault_in_name(name: str) -> str | None:
    """Why no change can be had by this name. It loads nothing but what is installed."""
    if name in CHANGES or name in plugins.from_files:
        return None
    if name.endswith(".py"):
        return (
            f"the change {quoted(name)} is a file, which only a command's own process loads, from"
            " --change; for a daemon or a worker, install it"
        )
    if (found := plugins.installed().get(name)) is None:
        return no_such("change", name, [*CHANGES, *plugins.installed()])
    return f"the change {quoted(name)} cannot be used: {found}" if isinstance(found, str) else None


def _plugin(name: str) -> Sequence[type[Change]]:
    if name in plugins.from_files:
        return plugins.from_files[name]
    found = plugins.installed()[name]
    assert not isinstance(found, str)
    return [found]


def asked_forms(description: Description) -> dict[str, Form]:
    """Those that a description gives. Its own `changes` win over its kernel's."""
    forms = {}
    in_kernel = description.kernel.changes if description.kernel else None
    for key, given in (("kernel.changes", in_kernel), ("changes", description.changes)):
        for name, form in (given or {}).items():
            if fault := fault_in_name(name):
                raise Refusal("EINVAL", f"{key}: {fault}")
            forms[name] = form
    return forms


def forms_of(description: Description) -> dict[str, Form]:
    """Every change's form, for a description whose preset is filled in."""
    return _default_forms(description) | asked_forms(description)


def unusual_forms(description: Description) -> list[str]:
    """A sentence for each that is not the default of a description whose preset is filled in."""
    usual = _default_forms(description)
    return [
        f"The kernel change {name} is {form.replace('_', ' ')}."
        for name, form in forms_of(description).items()
        if form != usual.get(name, "absent")
    ]


def version_of(release: str) -> tuple[int, ...]:
    """(7, 3) from `7.3.0-generic`. It is empty, and so older than any, if there is no number."""
    found = re.match(r"(\d{1,4})\.(\d{1,4})", release, re.ASCII)
    return tuple(map(int, found.groups())) if found else ()


def in_linux(release: str) -> dict[str, Form]:
    """The changes that a release, as `uname -r` prints it, has beyond the defaults."""
    version = version_of(release)
    return {name: "corrected" for name, c in CHANGES.items() if c.since and version >= c.since}


def apply(
    forms: Mapping[str, Form], kernel: KernelSettings, pmus: Iterable[Pmu]
) -> tuple[KernelSettings, list[Pmu], Series]:
    pmus, series = list(pmus), []
    own = [name for name, form in forms.items() if name not in CHANGES and form != "absent"]
    for name, known in CHANGES.items():
        if variant := known.variants.get(forms[name]):
            kernel, pmus = variant.kernel(kernel), list(map(variant.pmu, pmus))
        if known.routes is not None and forms[name] != "absent":
            series.append((name, known.routes))
    series += [(name, each) for name in own for each in _plugin(name)]
    return kernel, pmus, Series(series, own)
