"""Where each CPU is, from the rows of `lscpu -p` or `lscpu -e`, whichever columns they have."""

from collections import defaultdict

from perfd.errors import quoted
from perfd.formats.lscpu.text import Fault, Row, whole_number
from perfd.formats.survey import Identity, Survey, numbered
from perfd.model.hardware.cpu import UNKNOWN, Place
from perfd.model.hardware.cpulist import CPUS_MAX

Rows = dict[int, Row]

# lscpu translates these two words, though not its column names.
_YES = {"y", "yes", "true", "j", "ja", "o", "oui", "s", "si", "sí", "sì", "sim", "да", "是", "はい"}
_NO = {"n", "no", "false", "nein", "nee", "nej", "non", "não", "нет", "否", "いいえ"}
_PLACE_COLUMNS = ("core", "socket", "cluster")
_RESTARTED = (
    "Core numbers restart for each type of core, as on Arm, so CPUs that share one are taken to be "
    "separate cores, not threads, and are numbered afresh."
)


def survey_rows(listed: list[Row]) -> Survey:
    assumptions: list[str] = []
    rows = _by_cpu(listed, assumptions)
    online = {cpu: row for cpu, row in rows.items() if _is_online(row)}
    if not online:
        raise Fault(listed[0].line, "no CPU in this table is online")
    packages = _packages(rows, online, assumptions)
    cores = _cores(rows, online, packages, assumptions)
    places = [
        Place(cpu, packages[cpu], cores[cpu], cpu in online)
        if cpu in packages and cpu in cores
        else Place(cpu, UNKNOWN, UNKNOWN, online=False)
        for cpu in rows
    ]
    models = dict.fromkeys(row.cells.get("modelname", "") for row in listed)
    names = " ".join(models).strip()
    if (
        not names
        and "book" in listed[0].cells
        and any(r.cells.get("book") for r in online.values())
    ):
        names = "s390"
    elif not names and _RESTARTED in assumptions:
        names = "aarch64"
    sharing = {
        name: numbered({cpu: (packages[cpu], row.cells[name]) for cpu, row in online.items()})
        for name in ("cluster", "l2", "l3")
        if all(row.cells.get(name) for row in online.values())
    }
    return Survey(places, Identity(names), assumptions, sharing)


def _by_cpu(listed: list[Row], assumptions: list[str]) -> Rows:
    has_numbers = any("cpu" in row.cells for row in listed)
    if not has_numbers:
        if not any(name in listed[0].cells for name in (*_PLACE_COLUMNS, "node")):
            raise Fault(listed[0].line, "there is no CPU, Core or Socket column")
        assumptions.append("There is no CPU column, so the rows are taken to be CPUs 0, 1, 2…")
    rows: Rows = {}
    for index, row in enumerate(listed):
        cpu = whole_number(row.cells.get("cpu", ""), row.line, "CPU") if has_numbers else index
        if cpu >= CPUS_MAX:
            raise Fault(row.line, f"CPU {cpu} is past the limit of {CPUS_MAX} CPUs")
        if cpu in rows:
            raise Fault(row.line, f"CPU {cpu} is listed twice, first on line {rows[cpu].line}")
        rows[cpu] = row
    return dict(sorted(rows.items()))


def _is_online(row: Row) -> bool:
    if word := row.cells.get("online", "").lower():
        if word not in _YES | _NO:
            problem = f"ONLINE should be yes or no, not {quoted(word)}; try LC_ALL=C lscpu"
            raise Fault(row.line, problem)
        return word in _YES
    # Linux forgets where an offline CPU is, so --all leaves its place empty.
    place = [row.cells[name] for name in _PLACE_COLUMNS if name in row.cells]
    return not place or any(place)


def _column(name: str, rows: Rows, online: Rows) -> dict[int, int]:
    """CPU → its number in a column, which must be filled in for every online CPU or for none."""
    if not any(row.cells.get(name) for row in online.values()):
        return {}
    return {
        cpu: whole_number(row.cells.get(name, ""), row.line, f"CPU {cpu}'s {name}")
        for cpu, row in rows.items()
        if cpu in online or row.cells.get(name)
    }


def _packages(rows: Rows, online: Rows, assumptions: list[str]) -> dict[int, int]:
    if sockets := _column("socket", rows, online):
        # On s390, --physical numbers the sockets of each book afresh.
        paths = {
            cpu: (rows[cpu].cells.get("drawer"), rows[cpu].cells.get("book"), socket)
            for cpu, socket in sockets.items()
        }
        restart = len({paths[cpu] for cpu in online}) > len({sockets[cpu] for cpu in online})
        return numbered(paths) if restart else sockets
    for name, meaning in (("cluster", "cluster"), ("node", "NUMA node")):
        if packages := _column(name, rows, online):
            assumptions.append(f"No sockets are given, so each {meaning} is taken for a package.")
            return packages
    assumptions.append("No sockets are given, so all CPUs are taken to be in one package.")
    return dict.fromkeys(rows, 0)


def _cores(
    rows: Rows, online: Rows, packages: dict[int, int], assumptions: list[str]
) -> dict[int, int]:
    cores = _column("core", rows, online)
    if not cores:
        if caches := _column("l1d", rows, online):
            assumptions.append("No cores are given, so each L1 cache is taken for a core.")
            return caches
        assumptions.append("No cores are given, so each CPU is taken for a core.")
        return {cpu: cpu for cpu in rows}
    sharing: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for cpu in online:
        sharing[packages[cpu], cores[cpu]].append(cpu)
    if _numbers_restart(list(sharing.values()), online, assumptions):
        assumptions.append(_RESTARTED)
        return numbered({cpu: cpu for cpu in cores})
    return cores


def _numbers_restart(groups: list[list[int]], online: Rows, assumptions: list[str]) -> bool:
    """Whether the CPUs that share a core number are cores of different types, as on Arm."""
    shared = [group for group in groups if len(group) > 1]
    if not shared:
        return False

    def is_given(name: str) -> bool:
        return all(online[cpu].cells.get(name) for group in shared for cpu in group)

    def differs(name: str) -> bool:
        return is_given(name) and all(
            len({online[cpu].cells[name] for cpu in group}) == len(group) for group in shared
        )

    sizes = {len(group) for group in groups}
    apart = all(group[-1] - group[0] >= len(group) for group in shared)
    if differs("modelname") or (apart and differs("maxmhz")):
        return True
    if is_given("l1d"):
        # L1 alone does not settle it: some hypervisors show each thread with its own.
        return differs("l1d") and (differs("l2") or len(sizes) > 1)
    if not apart or len(sizes) == 1:
        return False
    # Threads differ in number only on a hybrid, which has two at most, or with some offline.
    if max(sizes) > 2 and len(online) == max(online) + 1:
        return True
    assumptions.append(
        "CPUs that share a core number are taken to be its threads. On Arm they may be cores of "
        "different types, which the CACHE or MAXMHZ column would show."
    )
    return False
