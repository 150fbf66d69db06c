"""Small logs, written as strace writes them."""

from tests.support import perfd_json

CLOCK = "type=PERF_TYPE_SOFTWARE, size=PERF_ATTR_SIZE_VER7, config=PERF_COUNT_SW_CPU_CLOCK"
THREAD = "clone(child_stack=0x7f00, flags=CLONE_VM|CLONE_FILES|CLONE_THREAD, tls=0x7f10)"
FORK = "clone(child_stack=NULL, flags=CLONE_CHILD_SETTID|SIGCHLD, child_tidptr=0x7f20)"
EXEC = 'execve("/bin/true", ["true"], 0x7ffd /* 4 vars */) = 0'
EXIT = "+++ exited with 0 +++"


def opened(fd, cpu=1, *, pid=-1, group=-1, attr=CLOCK, more="", flags="PERF_FLAG_FD_CLOEXEC"):
    fields = f"{attr}, {more}precise_ip=0 /* arbitrary skid */, ..."
    return f"perf_event_open({{{fields}}}, {pid}, {cpu}, {group}, {flags}) = {fd}"


def read(fd, size=8):
    return f'read({fd}, "\\1) = 7\\0", {size}) = {size}'


def ioctl(fd, name, argument="0"):
    return f"ioctl({fd}, PERF_EVENT_IOC_{name}, {argument}) = 0"


def close(fd):
    return f"close({fd})        = 0"


def pin(*cpus, pid=0):
    return f"sched_setaffinity({pid}, 128, [{' '.join(map(str, cpus))}]) = 0"


def by(pid, *lines):
    return [f"{pid}  {line}" for line in lines]


def at(seconds, *lines):
    return [f"{1700000000 + seconds:.6f} {line}" for line in lines]


def replay(log, *options, machine="intel-server"):
    text = log if isinstance(log, str | bytes) else "".join(f"{line}\n" for line in log)
    return perfd_json("replay", "-", "--machine", machine, *options, stdin=text)


def caused(result, cause, figure="xcalls"):
    """CPU → count, for one cause."""
    entries = (each for each in result["ledger"]["entries"] if each["cause"] == cause)
    return {each["cpu"]: each["figures"][figure] for each in entries if each["figures"][figure]}


def noted(result, kind, words):
    return sum(note["count"] for note in result[kind] if words in note["reason"])


def codes(result):
    """Those of the notes that stop a pass."""
    return {note["code"] for note in result["notes"] if note["effect"] != "harmless"}
