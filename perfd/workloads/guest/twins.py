"""CPUs that do exactly the same, of which only one has to be run.

vCPUs on different CPUs affect each other only when one of them has the kernel's code patched. The
first to open an event does that, and the last to close one, so those CPUs of each kind are no
models. A twin's vCPUs are started, but take no step.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from perfd.cost.caveats import described_by
from perfd.cost.ledgers import sum_up
from perfd.formats.guest.model import HOST_ACTIONS, Guest, Loop, Step, takes_time, walk
from perfd.model.machine.presets import with_preset
from perfd_client.shapes import CpuInfo, LedgerView


def find_twins(guest: Guest, cpus: Sequence[CpuInfo]) -> dict[int, int]:
    """Map each CPU that need not be run to its model: the CPU whose figures it takes."""
    if guest.traced_on or guest.host or not takes_time(guest.steps) or not _is_uniform(guest):
        return {}
    description = with_preset(described_by(guest.machine))
    if description.running or (description.kernel and description.kernel.nohz_full):
        return {}
    steps = walk([*guest.steps, *guest.on_pmi])
    # Patching waits longer for an idle CPU, which a twin never is.
    if description.kernel and any(isinstance(s, Step) and s.action == "sleep" for s in steps):
        return {}
    placed: defaultdict[int, tuple[object, ...]] = defaultdict(tuple)
    for vcpu in guest.vcpus:
        placed[vcpu["cpu"]] += (tuple({**vcpu, "cpu": None}.values()),)
    patchers: set[int] = set()
    if description.kernel:
        in_order = [vcpu["cpu"] for vcpu in guest.vcpus]
        for order in (in_order, list(placed)):
            for ends in (order, reversed(order)):
                patchers |= set({placed[cpu]: cpu for cpu in ends}.values())
    models: dict[object, int] = {}
    twins = {}
    for cpu in (each for each in cpus if each["cpu"] in placed and each["cpu"] not in patchers):
        number = cpu["cpu"]
        # An agent waits longer for another package, and not at all for its own CPU.
        seen_as = guest.agent and (cpu["package"], number == guest.agent.cpu)
        if (model := models.setdefault((seen_as, placed[number]), number)) != number:
            twins[number] = model
    return twins


def _is_uniform(guest: Guest) -> bool:
    """Whether every vCPU has the same steps, and none of them reaches beyond its CPU."""

    def for_all(steps: Iterable[Step | Loop]) -> bool:
        return all(
            isinstance(each, Loop) and (each.vcpus is not None or for_all(each.body))
            for each in steps
        )

    def is_plain(each: Step | Loop) -> bool:
        if isinstance(each, Loop):
            return each.vcpus is None or len(each.vcpus) == len(guest.vcpus)
        is_own = each.action not in (*HOST_ACTIONS, "migrate")
        return is_own and each.arguments.get("caller") is None

    in_handler = (each for each in walk(guest.on_pmi) if isinstance(each, Loop) and each.vcpus)
    steps = walk([*guest.steps, *guest.on_pmi])
    return for_all(guest.steps) and all(map(is_plain, steps)) and not any(in_handler)


def with_twins(ledger: LedgerView, twins: Mapping[int, int]) -> LedgerView:
    """Give each twin its model's rows, in place of its own."""
    rows = [row for row in ledger["entries"] if row["cpu"] not in twins]
    for twin, model in twins.items():
        rows += [{**row, "cpu": twin} for row in ledger["entries"] if row["cpu"] == model]
    ledger["entries"] = sorted(rows, key=lambda row: (row["cpu"], row["cause"]))
    sum_up(ledger)
    return ledger
