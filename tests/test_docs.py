"""The docs' links lead somewhere, and their examples run."""

import re

import pytest

from tests.support import ROOT, perfd

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*/*.md"), *ROOT.glob("[a-z]*/README.md")])


def blocks(language, containing=""):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
        )
        if containing in block
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("code", blocks("python", containing="assert"))
def test_python_examples_hold(code, perfd_connection):
    names = {}
    exec(code, names)
    for name, test in names.items():
        if name.startswith("test_"):
            test(perfd_connection)


@pytest.mark.parametrize("text", blocks("yaml", containing="steps:"))
def test_scenario_examples_pass(text):
    assert perfd("run", "-", stdin=text).exit_code == 0


@pytest.mark.parametrize(
    "example", re.findall(r"`perfd run (\S+)`", (ROOT / "README.md").read_text())
)
def test_the_readmes_table_names_examples_that_pass(example):
    assert perfd("run", example).exit_code == 0
