"""Kernel changes as users write them on a command line, and the Python files that it may name."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, get_args

from perfd.errors import BadInput, described, no_such, quoted
from perfd.formats.text import read_text
from perfd.model.machine.changes import CHANGES, fault_in_name, plugins
from perfd.model.machine.description import Form

FORMS: tuple[str, ...] = get_args(Form)


def _run(path: str) -> dict[str, Any]:
    """Run a Python file, and return what it defines, without what it imports."""
    source, module = read_text(path), ModuleType(f"perfd-file-{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise BadInput.at(path, None, f"loading it raised {described(error)}") from None
    found = vars(module).items()
    return {k: each for k, each in found if getattr(each, "__module__", None) == module.__name__}


def load_changes(path: str) -> None:
    found = {name: each for name, each in _run(path).items() if plugins.is_change(each)}
    bases = {base for each in found.values() for base in each.__mro__[1:]}
    if not (found := {name: each for name, each in found.items() if each not in bases}):
        raise BadInput.at(path, None, "it has no subclass of perfd.changes.Change")
    for name, each in found.items():
        if fault := plugins.fault_in(each):
            raise BadInput.at(path, None, f"{name} cannot be used: {fault}")
    plugins.from_files[path] = list(dict.fromkeys(found.values()))


def load_invariants(paths: Iterable[str]) -> dict[str, Callable[..., object]]:
    invariants: dict[str, Callable[..., object]] = {}
    for path in paths:
        found = {name: each for name, each in _run(path).items() if name.startswith("invariant_")}
        if not found:
            raise BadInput.at(path, None, "it has no function whose name begins with invariant_")
        invariants |= {f"{name} of {path}": each for name, each in found.items()}
    return invariants


def parse_changes(texts: Iterable[str]) -> dict[str, str]:
    """Each is `NAME=FORM`, or just a plug-in's name or file. Of two for one name, the later wins.

    Only a command line may come here, since a file is run.
    """
    changes = {}
    for text in texts:
        name, equals, form = (part.strip() for part in text.partition("="))
        form = form.replace("-", "_") if equals else "corrected"
        if name.endswith(".py"):
            load_changes(name)
        elif fault := fault_in_name(name := name.replace("-", "_")):
            raise BadInput(fault)
        if name in CHANGES and not equals:
            raise BadInput(f"{quoted(text)} needs a form, such as {name}=absent")
        if form not in FORMS:
            raise BadInput(no_such("form", form, FORMS))
        changes[name] = form
    return changes
