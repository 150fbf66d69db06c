"""The changes to Linux that a machine's kernel can have or lack.

The core and the drivers are written for each change's default form. Any other form is a `Variant`
in this table, which swaps in functions or drivers as the machine is built. So no code asks, as it
runs, which kernel it is in.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from perfd.errors import Refusal, no_such
from perfd.model.core.driver import Pmu
from perfd.model.core.event import READ_ANY_CPU, READ_ON_CPUS
from perfd.model.core.system import Rules
from perfd.model.machine.changes import variants
from perfd.model.machine.description import Description, Form
from perfd.model.pmus.intel_pt import IntelPt, MainlinePt, PostedPt
from perfd.model.pmus.vpa import PostedVpaPmu, VpaPmu, VpaTracepoint

#: The core follows this version of Linux.
MODELLED_LINUX = (6, 12)


class Variant(NamedTuple):
    """How a form differs from the default."""

    rules: Callable[[Rules], Rules] = lambda rules: rules
    pmu: Callable[[Pmu], Pmu] = lambda pmu: pmu


class Change(NamedTuple):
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


def _driver(usual: type[Pmu], instead: type[Pmu]) -> Variant:
    return Variant(pmu=lambda pmu: instead(pmu.spec) if type(pmu) is usual else pmu)


def _read_capability(cap: int) -> dict[Form, Variant]:
    return {
        "absent": Variant(pmu=variants.without_capability(cap)),
        "as_posted": Variant(variants.posted_capability(cap)),
    }


_READS_WHEN_OFF = "read_local calls the driver for an event that is off, so its count goes on."

CHANGES = {
    "pt_local": Change(
        "VM entry stops the host's Intel PT event with _local calls, and exit restarts it.",
        '"perf/core: Expose perf_event_{en,dis}able_local()", 2022',
        {"absent": _driver(IntelPt, MainlinePt), "as_posted": _driver(IntelPt, PostedPt)},
        fault="The exit undoes a disable that a user made while the guest ran.",
        methods=("event.enable_local", "event.disable_local"),
        only_if_asked=True,
    ),
    "pause": Change(
        "One call disables, reads and resets an event.",
        '"perf/core: Provide a kernel-internal interface to pause perf_event", 2019',
        methods=("event.pause",),
    ),
    "guest_host_filter": Change(
        "An x86 counter can count in guests only, or in the host only.",
        '"perf, intel: Use GO/HO bits in perf-ctr" and its series, 2011',
        {"absent": Variant(variants.no_guest_filter)},
    ),
    "read_any_cpu": Change(
        "A driver can let every CPU read its counters with no cross-call.",
        '"perf/core: Add support for PMUs that can be read from any CPU", 2018',
        _read_capability(READ_ANY_CPU),
        fault=_READS_WHEN_OFF,
    ),
    "vpa_pmu": Change(
        "A PMU counts what nested guests cost a PowerVM partition.",
        '"powerpc/perf: Add perf interface to expose vpa counters", 2024',
        {"absent": _driver(VpaPmu, VpaTracepoint), "as_posted": _driver(VpaPmu, PostedVpaPmu)},
        fault="Each read counts the past again, and the first user to leave stops the others.",
    ),
    "readable_on_cpus": Change(
        "A driver can list the CPUs that read its counters with no cross-call.",
        '"perf/core: Add support for PMUs that can be read from more than 1 CPU", 2018',
        _read_capability(READ_ON_CPUS),
        fault=_READS_WHEN_OFF,
    ),
    "group_ioctl": Change(
        "An ioctl on a whole group makes one cross-call, not one for each member.",
        "perfd's own proposal; no patch is modelled",
        dict.fromkeys(("as_posted", "corrected"), Variant(variants.group_at_once)),
        default="absent",
    ),
    # It is KVM's, so the vPMU client acts on it, from `machine.info`.
    "skip_paused": Change(
        "KVM does not pause or read a guest's counter that it has paused already.",
        '"KVM: x86/pmu: Introduce pmc->is_paused to reduce the call time of perf interfaces", 2021',
    ),
    "spare_sleeping": Change(
        "Enable, disable and a new period send no cross-call for a task that is not running.",
        "measured on Linux 7.3; Linux 6.12 lacks it",
        dict.fromkeys(("as_posted", "corrected"), Variant(variants.sparing_sleepers)),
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


def asked_forms(description: Description) -> dict[str, Form]:
    """Those that a description gives. Its own `changes` win over its kernel's."""
    forms = {}
    in_kernel = description.kernel.changes if description.kernel else None
    for key, given in (("kernel.changes", in_kernel), ("changes", description.changes)):
        for name, form in (given or {}).items():
            if name not in CHANGES:
                raise Refusal("EINVAL", f"{key}: {no_such('change', name, CHANGES)}")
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
        if form != usual[name]
    ]


def version_of(release: str) -> tuple[int, ...]:
    """(7, 3) from `7.3.0-generic`. It is empty, and so older than any, if there is no number."""
    found = re.match(r"(\d{1,4})\.(\d{1,4})", release, re.ASCII)
    return tuple(map(int, found.groups())) if found else ()


def in_linux(release: str) -> dict[str, Form]:
    """The changes that a release, as `uname -r` prints it, has beyond the defaults."""
    version = version_of(release)
    return {name: "corrected" for name, c in CHANGES.items() if c.since and version >= c.since}


def apply(forms: Mapping[str, Form], pmus: Iterable[Pmu]) -> tuple[Rules, list[Pmu]]:
    rules, pmus = Rules(), list(pmus)
    for name, form in forms.items():
        if variant := CHANGES[name].variants.get(form):
            rules, pmus = variant.rules(rules), list(map(variant.pmu, pmus))
    return rules, pmus
