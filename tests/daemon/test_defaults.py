"""What `perfd serve` gives with few options, and what it says of its journals."""

import json
import resource
import socket
import stat

from perfd.daemon.process import daemon_process
from perfd_client import Client
from tests.support import eventually, missing, perfd


def test_the_default_machine_takes_generic_names_and_a_real_clock():
    with daemon_process("--clock", "real") as daemon, Client(daemon.address) as client:
        for event in ("cycles", "instructions", "cache-misses", "cpu-clock", "hw/a/", "any/c/"):
            client.event_open(event, event=event, cpu=1)

        assert eventually(lambda: client.event_read("cpu-clock")["value"] > 0)


def test_a_journal_is_private_and_one_that_cannot_be_written_says_so(tmp_path):
    if not hasattr(resource, "prlimit"):
        missing("prlimit")
    options = ("--journal", str(tmp_path), "--metrics", f"unix:{tmp_path}/m")
    with daemon_process(*options) as daemon, Client(daemon.address) as client:
        (journal,) = tmp_path.glob("*.journal")
        client.clock_advance(1)
        assert stat.S_IMODE(journal.stat().st_mode) == 0o600
        assert client.daemon_info()["journals_failed"] == 0
        assert perfd("journal", journal).exit_code == 0

        # The file ends between two records, so nothing in it looks torn.
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (journal.stat().st_size,) * 2)
        assert client.clock_advance(1)["now"] == 2

        assert client.daemon_info()["journals_failed"] == 1
        with socket.socket(socket.AF_UNIX) as scraper:
            scraper.connect(f"{tmp_path}/m")
            scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert b"perfd_journals_failed_total 1" in scraper.makefile("rb").read()
    result = perfd("journal", journal, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["write_failed"]
