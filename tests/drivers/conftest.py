import sys

import pytest

from perfd.model.pmus.plugin import installed
from tests.drivers.guide import FILES


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leave a module and its entry points where pip would."""
    modules = []

    def install(module, source, **entries):
        (tmp_path / f"{module}.py").write_text(source)
        (info := tmp_path / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        lines = [f"{name} = {module}:{attribute}" for name, attribute in entries.items()]
        (info / "entry_points.txt").write_text("\n".join(["[perfd.drivers]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)
        modules.append(module)

    installed.cache_clear()
    yield install
    installed.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def memctl(install):
    install("perfd_memctl", FILES["perfd_memctl.py"], memctl="MemoryController")
