"""Reading YAML 1.2, with the line of each map and key, and writing it."""

from collections.abc import Iterable, Iterator
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from perfd.errors import BadInput
from perfd.formats.located import Located

#: How many values a file's aliases may add to those that are written out.
ALIAS_EXPANSION_MAX = 1_000_000


class _Constructor(SafeConstructor):
    def construct_located(self, node: Any) -> Located:
        items = self.construct_mapping(node, deep=True)
        lines = {key.value: key.start_mark.line + 1 for key, _ in node.value if key.id == "scalar"}
        return Located(items, node.start_mark.line + 1, lines)


_Constructor.add_constructor("tag:yaml.org,2002:map", _Constructor.construct_located)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def yaml_documents(source: str, text: str) -> Iterator[tuple[int, Any]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    line, added = None, 0
    try:
        for node in list(yaml.compose_all(text)):
            line = node.start_mark.line + 1
            sizes: dict[int, int] = {}
            added += _expanded_size(node, sizes) - len(sizes)
            if added > ALIAS_EXPANSION_MAX:
                problem = f"its aliases expand past the limit of {ALIAS_EXPANSION_MAX} values"
                raise BadInput.at(source, line, problem)
            if (value := yaml.constructor.construct_document(node)) is not None:
                yield line, value
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark is not None:
            line = mark.line + 1
        elif (position := getattr(error, "position", None)) is not None:
            line = text.count("\n", 0, position) + 1
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        if (opened := getattr(error, "context_mark", None)) and opened.line + 1 != line:
            problem += f" ({getattr(error, 'context', '')} from line {opened.line + 1})"
        raise BadInput.at(source, line, f"bad YAML: {problem}") from None
    except (ValueError, TypeError, LookupError, AssertionError, OverflowError) as error:
        # ruamel lets these out for a value that does not fit its tag, or an unknown %YAML.
        raise BadInput.at(source, line, f"bad YAML: {error}") from None


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = {"scalar": (), "sequence": node.value}.get(node.id)
        if children is None:
            children = [part for pair in node.value for part in pair]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def yaml_text(documents: Iterable[Any]) -> str:
    """Write plain data with its keys in order, and each innermost map on one line."""
    yaml, stream = YAML(typ="safe", pure=True), StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 200
    yaml.dump_all(documents, stream)
    return stream.getvalue()
