import re

import pytest

from perfd.model.machine.changes import plugins
from tests.support import ROOT

PAGE = (ROOT / "docs/guides/own-change.md").read_text()
FILES = dict(re.findall(r"`([\w.]+)` [^\n]*:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It holds the guide's files. No change that a test loads outlives it."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    plugins.installed.cache_clear()
    yield tmp_path
    plugins.installed.cache_clear()
    plugins.from_files.clear()
