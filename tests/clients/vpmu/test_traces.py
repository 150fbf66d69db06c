"""`perfd vpmu` on a trace of KVM's events."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfd.formats.guest import spool, trace
from tests.damage import spliced
from tests.support import perfd

SET_UP = ["msr_write 38f = 0x0", "msr_write 4c1 = 0xfffffffe7960", "msr_write 186 = 0x5300c4"]
START = "msr_write 38f = 0x70000000f"
#: What Linux's Intel driver does at a PMI.
HANDLER = [
    *("msr_write 38f = 0x0", "msr_read 38e = 0x1", "msr_write 390 = 0x1"),
    *("msr_write 4c1 = 0xfffffffe7960", "msr_read 38e = 0x0", START),
]
SAMPLING = [*SET_UP, START, *HANDLER * 3]
FORMS = {
    "tracefs": "       CPU 0/KVM-{pid}    [{cpu:03}] d..1. 1234.567890: kvm_msr: {access}",
    "tracefs with tgids": " CPU 0/KVM-{pid} (   4200) [{cpu:03}] ..... 12.5: kvm_msr: {access}",
    "latency": "CPU 0/KV-{pid}    {cpu}d..1.  4521us : kvm_msr: {access}",
    "trace-cmd": " qemu-system-x86-{pid}  [{cpu:03}]  1234.567890: kvm_msr:           {access}",
    "perf script": "       CPU 0/KVM {pid} [{cpu:03}]  1234.567890: kvm:kvm_msr: {access}",
}


def printed(accesses, form="tracefs", pid=4242, cpu=2):
    return "".join(f"{FORMS[form].format(pid=pid, cpu=cpu, access=each)}\n" for each in accesses)


def replayed(text, *options):
    result = perfd("vpmu", "-", "--json", *options, stdin=text)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["guests"][0]


def figure(guest, name):
    return [guest["policies"][each]["figures"][name] for each in ("recreate", "reuse", "mediated")]


@pytest.mark.parametrize("form", FORMS)
def test_a_sampling_guest_is_replayed_with_its_pmis(form):
    guest = replayed("cpus=4\n" + printed(SAMPLING, form))

    assert figure(guest, "pmis") == [3, 3, 3]
    assert figure(guest, "msr_traps")[:2] == [len(SAMPLING)] * 2
    assert figure(guest, "creations") == [7, 1, 0]


def test_each_thread_is_a_vcpu():
    guest = replayed(printed(SAMPLING) + printed(SAMPLING, pid=4243, cpu=5))

    assert (guest["vcpus"], figure(guest, "creations")) == (2, [14, 2, 0])


def test_amds_registers_choose_an_amd_host():
    guest = replayed(printed(["msr_write c0010201 = 0x0", "msr_write c0010200 = 0x5300c0"]))

    assert figure(guest, "creations") == [1, 1, 0]
    assert any("guessed from the MSRs: AMD" in each for each in guest["assumptions"])


@pytest.mark.parametrize(
    "save", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_it_is_known_by_its_content_however_it_was_saved(tmp_path, save):
    (path := tmp_path / "guest.yaml").write_bytes(save(printed(SAMPLING).replace("\n", "\r\n")))

    result = perfd("vpmu", path, "--json")

    assert figure(json.loads(result.stdout)["guests"][0], "creations") == [7, 1, 0]


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("CPU:2 [LOST 17 EVENTS]\n", "lost at least 17 events"),
        (printed(["msr_write 3f1 = 0x1"]), "PEBS, branch records or other features not modelled"),
        (printed(["msr_write 38f ="]), "could not be read: 1, from line 1"),
    ],
)
def test_what_is_left_out_is_said(line, saying):
    assert saying in " ".join(replayed(line + printed(SAMPLING))["assumptions"])


@pytest.mark.parametrize(
    ("text", "options", "saying"),
    [
        ("# tracer: nop\n", (), "record with `trace-cmd record -e kvm:kvm_msr`"),
        (printed(["msr_write 6e0 = 0x1"]), (), "give the guest a PMU"),
        ("PERFILE2", (), "give perfd what `perf script` prints"),
        (printed(SAMPLING), ("--machine", "zen3"), "it needs an Intel PMU"),
        (printed(SAMPLING * 3), (), "the limit is 50 accesses"),
    ],
)
def test_a_trace_that_cannot_be_replayed_says_why(monkeypatch, text, options, saying):
    monkeypatch.setattr(trace, "STEPS_MAX", 50)

    result = perfd("vpmu", "-", *options, stdin=text)

    assert result.exit_code == 2 and saying in " ".join(result.stderr.split())


PIECES = st.sampled_from(
    [*"0123456789abcdef\n []:-", "ffffffff", " (#GP)", "c00102", "kvm_exit: reason RDPMC", "38e"]
)


@settings(max_examples=150)
@given(text=spliced(printed(SAMPLING[:10]), PIECES))
def test_a_damaged_trace_is_replayed_or_refused(text):
    result = perfd("vpmu", "-", "--json", stdin=text)

    assert result.exit_code in (0, 2), result.stderr
    assert result.stdout if result.exit_code == 0 else result.stderr.startswith("perfd: -")


def test_setting_the_timer_takes_the_fast_path_unless_instructions_are_counted():
    def mediated_time(accesses):
        entries = replayed(printed(accesses))["policies"]["mediated"]["ledger"]["entries"]
        return sum(e["estimates"]["calling_ns"] for e in entries if e["cause"] == "mediated_pmu")

    timer, counting = ["msr_write 6e0 = 0x1234"] * 5, ["msr_write 186 = 0x4300c0"]

    assert mediated_time([*SET_UP, *timer]) == mediated_time(SET_UP)
    assert mediated_time([*counting, *timer]) > mediated_time(counting)


def test_a_trace_that_is_kept_in_compressed_blocks_is_replayed_alike(monkeypatch):
    whole = replayed(printed(SAMPLING))
    monkeypatch.setattr(spool, "_BLOCK", 3)

    assert replayed(printed(SAMPLING)) == whole
