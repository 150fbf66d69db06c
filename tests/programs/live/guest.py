"""Programs that check how perf's descriptors and tasks behave. `python guest.py NAME...`

Those in `AS_ON_LINUX` pass on a real kernel too. An event's life is seen from its group's leader,
whose reading says how many members there are.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import resource
import runpy
import select
import signal
import socket
import struct
import sys
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
IS_X86 = os.uname().machine == "x86_64"
PERF_EVENT_OPEN, GETCPU, BPF = (298, 309, 321) if IS_X86 else (241, 168, 280)
DISABLED, INHERIT, USER_ONLY, ENABLE_ON_EXEC = 1, 2, 0x60, 1 << 12
TIME_ENABLED, GROUP, CLOEXEC = 1, 8, 8
ENABLE, DISABLE = 0x2400, 0x2401
AS_ON_LINUX, MODELLED = [], []


def among(checks):
    return lambda check: checks.append(check) or check


def syscall(*arguments):
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := LIBC.syscall(*words)) == -1:
        raise OSError(ctypes.get_errno(), "")
    return result


def event(pid=0, cpu=-1, *, group=-1, bits=0, read_format=TIME_ENABLED, flags=0, what=(1, 0)):
    attr = struct.pack("IIQ16xQQ16x", what[0], 64, what[1], read_format, bits | USER_ONLY)
    return syscall(PERF_EVENT_OPEN, attr, pid, cpu, group, flags)


def enabled_ns(fd):
    return struct.unpack("2Q", os.read(fd, 16))[1]


def pair(**options):
    """An event, and a function that says whether it is still open."""
    leader = event(read_format=GROUP)
    return event(group=leader, **options), lambda: os.read(leader, 24)[0] == 2


def fails(code, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno == code
    return False


def child(then=lambda: None):
    """A process that waits, and a function that lets it go on and waits for its end."""
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            theirs.recv(1)
            then()
            os._exit(0)
        finally:
            os._exit(1)

    def finish():
        ours.send(b".")
        assert os.waitpid(pid, 0)[1] == 0

    return pid, finish


def polled(fd):
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return sum(events for _, events in poll.poll(0))


def mapped(fd):
    LIBC.mmap.restype = ctypes.c_void_p
    return ctypes.c_void_p(LIBC.mmap(None, 8192, 3, mmap.MAP_SHARED, fd, 0))


@among(AS_ON_LINUX)
def takes_the_lowest_free_number():
    first, _ = os.pipe()
    os.close(first)
    assert event() == first
    assert os.get_inheritable(first)
    assert not os.get_inheritable(event(flags=CLOEXEC))


@among(AS_ON_LINUX)
def lasts_until_its_last_copy_closes():
    fd, is_open = pair()
    copies = [os.dup(fd), fcntl.fcntl(fd, fcntl.F_DUPFD, 200)]
    os.close(fd)
    assert fails(errno.EBADF, os.read, fd, 16)
    assert 0 < enabled_ns(copies[0]) < enabled_ns(copies[1])
    os.close(copies[0])
    assert is_open()
    os.dup2(2, copies[1])
    assert not is_open()


@among(AS_ON_LINUX)
def ends_when_its_last_holder_exits_or_is_killed():
    fd, is_open = pair()
    _, finish = child(lambda: enabled_ns(fd))
    victim, _ = child()
    os.close(fd)
    finish()
    assert is_open()
    os.kill(victim, signal.SIGKILL)
    os.waitpid(victim, 0)
    assert not is_open()


@among(AS_ON_LINUX)
def closes_on_exec_only_if_asked():
    (kept, kept_is_open), (lost, lost_is_open) = pair(), pair(flags=CLOEXEC)
    (their_input, to_them), (from_them, their_output) = os.pipe(), os.pipe()
    moves = [(os.POSIX_SPAWN_DUP2, their_input, 0), (os.POSIX_SPAWN_DUP2, their_output, 1)]
    pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=moves)
    os.write(to_them, b".")
    os.read(from_them, 1)
    os.close(kept), os.close(lost)
    assert kept_is_open() and not lost_is_open()
    os.close(to_them)
    os.waitpid(pid, 0)
    assert not kept_is_open()


@among(AS_ON_LINUX)
def survives_passing_over_a_socket():
    fd, is_open = pair()
    one, other = socket.socketpair()
    socket.send_fds(one, [b"."], [fd])
    os.close(fd)
    assert is_open()
    assert enabled_ns(socket.recv_fds(other, 1, 1)[1][0]) > 0


@among(AS_ON_LINUX)
def reads_each_buffer_of_a_vector():
    fd, buffers = event(), [bytearray(16), bytearray(24), bytearray(16)]
    assert os.readv(fd, buffers) == 32
    assert any(buffers[1]) and not any(buffers[2])
    assert fails(errno.ENOSPC, os.readv, fd, [bytearray(8), bytearray(8)])
    assert fails(errno.ESPIPE, os.pread, fd, 16, 0)
    assert LIBC.read(fd, None, 16) == -1 and ctypes.get_errno() == errno.EFAULT


@among(AS_ON_LINUX)
def polls_quiet_only_while_it_has_a_ring_and_a_task():
    pid, finish = child()
    fd = event(pid, flags=CLOEXEC)
    os.set_blocking(fd, False)
    assert polled(fd) == select.POLLHUP
    mapped(fd)
    epoll = select.epoll()
    epoll.register(fd, select.EPOLLIN)
    assert not polled(fd) and not epoll.poll(0) and not select.select([fd], [], [], 0)[0]
    assert not os.get_inheritable(fd) and not os.get_blocking(fd)
    finish()
    assert epoll.poll(10) == [(fd, select.EPOLLHUP)]


@among(AS_ON_LINUX)
def is_kept_open_by_its_mapping():
    fd, is_open = pair()
    page = mapped(fd)
    assert struct.unpack_from("2Q", ctypes.string_at(page, 4096), 1040) == (4096, 4096)
    assert ctypes.string_at(page.value + 12, 4) == bytes(4), "index 0 says to call read"
    assert enabled_ns(fd) > 0
    os.close(fd)
    assert is_open()
    LIBC.munmap(page, 8192)
    assert not is_open()


@among(AS_ON_LINUX)
def fails_to_open_at_the_descriptor_limit():
    leader, limits = event(read_format=GROUP), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (leader + 1, limits[1]))
    assert fails(errno.EMFILE, lambda: event(group=leader))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert os.read(leader, 24)[0] == 1


@among(AS_ON_LINUX)
def is_enabled_by_an_exec_that_works():
    def try_to_exec():
        assert fails(errno.ENOENT, os.execv, "/no/such/file", ["x"])
        assert fails(errno.EACCES, os.execv, "/etc/passwd", ["x"])

    for then, works in ((try_to_exec, False), (lambda: os.execlp("true", "true"), True)):
        pid, finish = child(then)
        fd = event(pid, bits=DISABLED | ENABLE_ON_EXEC)
        finish()
        final = enabled_ns(fd)
        assert (final > 0) == works
        assert enabled_ns(fd) == final


@among(AS_ON_LINUX)
def is_inherited_only_by_later_children():
    def grandchild():
        os.execlp("true", "true")

    _, finish_earlier = child(grandchild)
    fd = event(bits=DISABLED | INHERIT | ENABLE_ON_EXEC)
    finish_earlier()
    assert enabled_ns(fd) == 0
    child(lambda: child(grandchild)[1]())[1]()
    assert enabled_ns(fd) > 0
    os.close(fd)


@among(AS_ON_LINUX)
def stops_when_its_thread_ends():
    opened = []
    thread = threading.Thread(target=lambda: opened.append(event()))
    thread.start()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # noqa: PTH110
        time.sleep(0.001)
    assert 0 < enabled_ns(opened[0]) == enabled_ns(opened[0])
    assert fails(errno.ESRCH, event, thread.native_id)


@among(AS_ON_LINUX)
def follows_a_thread_that_execs():
    def exec_from_a_thread():
        threading.Thread(target=os.execlp, args=("true", "true")).start()
        time.sleep(10)

    pid, finish = child(exec_from_a_thread)
    fd = event(pid, bits=DISABLED | INHERIT | ENABLE_ON_EXEC)
    finish()
    assert 0 < enabled_ns(fd) == enabled_ns(fd)


@among(AS_ON_LINUX)
def obeys_prctl():
    fd = event()
    LIBC.prctl(31)
    assert enabled_ns(fd) == enabled_ns(fd)
    LIBC.prctl(32)
    assert enabled_ns(fd) < enabled_ns(fd)


def current_cpu():
    cpu = ctypes.c_uint()
    syscall(GETCPU, ctypes.byref(cpu), 0, 0)
    return cpu.value


@among(MODELLED)
def moves_among_the_modelled_cpus():
    assert os.sched_getaffinity(0) == set(range(64))
    earlier, finish_earlier = child()
    os.sched_setaffinity(0, {41, 500})
    assert (os.sched_getaffinity(0), current_cpu()) == ({41}, 41)
    later, finish_later = child()
    assert (len(os.sched_getaffinity(earlier)), os.sched_getaffinity(later)) == (64, {41})
    assert fails(errno.EINVAL, os.sched_setaffinity, 0, {64})
    finish_earlier(), finish_later()
    assert fails(errno.ESRCH, os.sched_getaffinity, later)
    os.sched_setaffinity(0, range(64))


@among(MODELLED)
def counts_a_process_outside_the_program():
    fd = event(os.getppid())  # The keeper, which works at each fork.
    child()[1]()
    assert enabled_ns(fd) > 0


def use_what_is_not_served():
    assert fails(errno.ENOSYS, syscall, BPF, 0, 0, 0)
    assert fails(errno.ENOSYS, syscall, 425, 1, 0)
    if IS_X86:
        assert fails(errno.ENOSYS, syscall, 0x40000000 | PERF_EVENT_OPEN, 0, 0, -1, -1, 0)


def read_three_cpus():
    for fd in [event(-1, cpu, what=(0, 0)) for cpu in (0, 2, 3)]:
        enabled_ns(fd)


def read_an_msr_by_vectors():
    fd = os.open("/dev/cpu/3/msr", os.O_RDONLY)
    assert os.preadv(fd, [bytearray(8), bytearray(8)], 0x10) == 16
    word = ctypes.c_uint64()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(word), 8)
    assert ctypes.CDLL(None).preadv(fd, vector, 1, ctypes.c_long(0x10)) == 8


def write_an_msr():
    fd = os.open("/dev/cpu/3/msr", os.O_WRONLY)
    os.lseek(fd, 0x1A0, os.SEEK_SET)
    os.write(fd, bytes(8))


def look_for_a_tracepoint():
    assert fails(errno.ENOENT, os.stat, "/sys/kernel/tracing/events/sched/no_such/id")


def look_for_a_subsystem():
    assert fails(errno.ENOENT, os.stat, "/sys/kernel/tracing/events/xfs")


def look_for_tracefs_switches():
    for name in ("enable", "header_page", "sched/enable", "sched/filter"):
        assert fails(errno.ENOENT, os.stat, f"/sys/kernel/tracing/events/{name}")


def list_tracepoints():
    os.close(os.open("/sys/kernel/tracing/events", os.O_RDONLY))


def open_every_msr_in_turn():
    for cpu in os.sched_getaffinity(0):
        os.close(os.open(f"/dev/cpu/{cpu}/msr", os.O_RDONLY))


def read_an_msr_twice():
    fd = os.open("/dev/cpu/3/msr", os.O_RDONLY)
    os.lseek(fd, 0x10, os.SEEK_SET)
    assert len(os.pread(fd, 8, 0x10)) == len(os.read(fd, 8)) == 8


def sample_until_the_end():
    attr = struct.pack("IIQQ40x", 0, 64, 0, 1_000_000)
    syscall(PERF_EVENT_OPEN, attr, -1, 9, -1, 0)
    time.sleep(0.3)
    os._exit(0)


def set_a_breakpoint():
    attr = struct.pack("II44xI2Q", 5, 72, 2, 0x1000, 8)
    syscall(PERF_EVENT_OPEN, attr, -1, 9, -1, 0)


def fall_back_to_a_clock():
    assert fails(errno.ENOENT, lambda: event(-1, 1, what=(0, 0)))
    event(-1, 1)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hide_its_memory():
    LIBC.prctl(4, 0, 0, 0, 0)
    assert os.read(os.open("/dev/zero", os.O_RDONLY), 1) == b"\0"
    assert fails(errno.EPERM, event)


def open_38_events_on_each_cpu():
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for cpu in [*os.sched_getaffinity(0)] * 38:
        event(-1, cpu, bits=DISABLED)


def hold_a_counter():
    """Says whether its pinned and exclusive event got on, and waits for the end of its input."""
    fd = event(-1, 2, bits=4 | 8, what=(0, 0))
    print("running" if os.read(fd, 16) else "shut out", flush=True)
    os.read(0, 1)
    is_inherited_only_by_later_children()


def count_signals():
    """Counts SIGINTs aloud, and says how many it has had when SIGUSR2 asks."""
    wanted, interrupts = {signal.SIGINT, signal.SIGUSR2}, 0
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    while True:
        is_interrupt = signal.sigwait(wanted) == signal.SIGINT
        interrupts += is_interrupt
        print(interrupts if is_interrupt else f"{interrupts} so far", flush=True)


def call_with_garbage(seed=1, calls=2000):
    """Pointers lead to a scratch area or nowhere, so that the calls cannot harm this process."""
    table = runpy.run_path(f"{sys.path[0]}/../../../perfd/programs/live/numbers.py")
    numbers, dice = table["ARCHITECTURES"][os.uname().machine].numbers, random.Random(seed)
    scratch = mmap.mmap(-1, 3 * 4096)
    base = ctypes.addressof(ctypes.c_char.from_buffer(scratch))
    LIBC.mprotect(ctypes.c_void_p(base + 2 * 4096), 4096, 0)
    fds = [event(), event(-1, 1, read_format=GROUP), os.open("/dev/cpu/1/msr", os.O_RDWR)]
    small = [0, 0, 1, 2, 3, 7, 8, 16, 64, 1025, 4096]
    large = [-1, -1, -2, -100, 2**31 - 1, 2**31, 2**32 + 1, 2**62, -(2**63)]
    choices = {
        "n": small + large,
        "p": [base] * 6 + [base + 8189, base + 8192, 0, 1, -1],
        "f": fds[:2] * 4 + [fds[2], -1, -100, 999, 2**31],
        "i": [0x2400 + n | high for n in range(13) for high in (0, 0x40080000, 0x80080000)],
        "t": [0, 0, 0, -1, -2, 2**31 - 1, 2**32],
        "c": [-1, 0, 1, 2, 2**31],
        "g": [-1] * 6 + fds,
        "m": [0, 1, 1, 3, 8],
        "l": [4096, 8192] * 9 + large,
        "o": [0] * 9 + [1, 4096, -4096],
        "0": [0],
    }
    shapes = {
        "perf_event_open": "ptcgm",
        "read": "fpn",
        "readv": "fpn",
        "pread64": "fpnn",
        "pwrite64": "fpnn",
        "preadv2": "fpnnnn",
        "ioctl": "fip",
        "mmap": "0lmmfo",
        "sched_getaffinity": "tnp",
        "sched_setaffinity": "tnp",
        "getcpu": "pp",
        "execve": "ppp",
        "execveat": "fpppn",
        "newfstatat": "fppn",
        "readlinkat": "fppn",
    }
    for _ in range(calls):
        words = [dice.choice([0, 1]) | 72 << 32, *[0] * 8]
        for _ in range(dice.randrange(4)):
            words[dice.randrange(9)] = dice.choice(small + large)
        scratch[:8192] = struct.pack("9Q", *(each % 2**64 for each in words)).ljust(8192, b"\0")
        name = dice.choice([*shapes, "perf_event_open", "ioctl"])
        try:
            result = syscall(numbers[name], *(dice.choice(choices[k]) for k in shapes[name]))
        except OSError:
            continue
        if name == "perf_event_open":
            choices["f"].append(result)
    assert len(choices["f"]) > 20 and enabled_ns(event()) >= 0


def as_on_linux():
    for check in AS_ON_LINUX:
        check()


def modelled():
    for check in MODELLED:
        check()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
