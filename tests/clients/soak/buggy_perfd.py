"""`python -m tests.clients.soak.buggy_perfd BUG serve …` is perfd with one bug planted."""

import os
import sys

from perfd.api import guests
from perfd.cli import main
from perfd.daemon.session import Session
from perfd.model.core import control, read
from perfd.model.core.dispatch import Dispatcher
from perfd.model.hardware.ledger import Ledger
from perfd.model.pmus.software import DeclaredPmu

BUGS = {}


def bug(plant):
    BUGS[plant.__name__] = plant
    return plant


@bug
def pause_reads_before_it_stops_the_counter():
    pause = control.pause

    def hasty(op, event, *, reset):
        stale = event.count
        fresh = yield from pause(op, event, reset=reset)
        return fresh if event.period else stale

    control.pause = hasty


@bug
def pause_does_not_reset_a_sampling_event():
    pause = control.pause
    control.pause = lambda op, event, *, reset: pause(op, event, reset=reset and not event.period)


@bug
def a_full_pmu_takes_another_event():
    DeclaredPmu.place = lambda self, arriving, present: True


@bug
def read_swaps_the_two_times():
    sound = read.finish_read

    def swapped(event):
        count, enabled, running = sound(event)
        return count, running, enabled

    read.finish_read = swapped


@bug
def the_ledger_misses_calls_that_share_an_interrupt():
    file = Ledger.cross_call
    Ledger.cross_call = lambda self, source, target, cause, signalled, *rest: (
        file(self, source, target, cause, signalled, *rest) if signalled else (0, 0)
    )


@bug
def the_ledger_blames_the_caller():
    file = Ledger.cross_call
    Ledger.cross_call = lambda self, source, target, *rest: file(self, target, source, *rest)


@bug
def a_call_that_is_put_off_is_forgotten():
    Dispatcher.defer = lambda self, cpu, key, function: None


@bug
def an_asynchronous_read_is_never_sent():
    read.leave_behind = lambda *arguments: None


@bug
def a_guest_overruns():
    run = guests.run_guests

    def overrun(tasks, own, ns):
        ran_ns, spans = run(tasks, own, ns + 1)
        return min(ran_ns, ns), spans

    guests.run_guests = overrun


@bug
def each_request_leaves_a_few_bytes():
    start, history = Dispatcher.start, []

    def leaky(self, op, *rest):
        history.append([op.cause])
        start(self, op, *rest)

    Dispatcher.start = leaky


@bug
def a_closed_connection_leaves_a_buffer():
    end, buffers = Session.end, []

    def leaky(self):
        buffers.append(b"x" * 2**20)
        end(self)

    Session.end = leaky


@bug
def a_closed_connection_leaves_a_descriptor():
    end = Session.end

    def leaky(self):
        os.open(os.devnull, os.O_RDONLY)
        end(self)

    Session.end = leaky


@bug
def a_released_cpu_is_not_told_of_its_mail():
    Dispatcher.release = lambda self, cpu, at_ns: self.held.pop(cpu, None)


@bug
def the_daemon_dies():
    Dispatcher.release = lambda self, cpu, at_ns: os._exit(9)


if __name__ == "__main__":
    BUGS[sys.argv[1]]()
    main(sys.argv[2:])
