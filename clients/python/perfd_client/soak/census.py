"""What the daemon holds: some from its own mouth, and some from Linux's /proc."""

import mmap
from collections.abc import Mapping
from pathlib import Path

from perfd_client.blocking import Client
from perfd_client.soak.waiting import eventually


class Census:
    def __init__(self, client: Client, pid: int, patience_seconds: float) -> None:
        self._client = client
        self._proc = Path("/proc", str(pid))
        self._patience_seconds = patience_seconds

    def rss_bytes(self) -> int:
        return int((self._proc / "statm").read_text().split()[1]) * mmap.PAGESIZE

    def take(self) -> dict[str, int]:
        """Connections come first: once a dead one has gone, it can open nothing more."""
        daemon = self._client.daemon_info()
        machine = self._client.machine_info()
        return {
            "connections": daemon["connections"],
            "machines": daemon["machines"],
            "daemon tasks": daemon["tasks"],
            "descriptors": sum(1 for _ in (self._proc / "fd").iterdir()),
            "events": machine["events"],
            "model tasks": machine["tasks"],
        }

    def settle(self, expected: Mapping[str, int]) -> dict[str, int]:
        """The counts once they are as expected, or as they stand when patience runs out."""
        found: dict[str, int] = {}

        def settled() -> bool:
            found.update(self.take())
            return expected.items() <= found.items()

        eventually(settled, self._patience_seconds)
        return found
