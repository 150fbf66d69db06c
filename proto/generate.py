"""Writes the schema, the method reference and the client's typed methods from the method table."""

import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from perfd.api import METHODS, Method

ROOT = Path(__file__).parent.parent
CLIENT = "clients/python/perfd_client"
NOTICE = "Generated from perfd/api by `make proto`. Do not edit."
TABLE = dict(sorted(METHODS.items()))

_SCALARS: dict[type, tuple[str, str]] = {
    inspect.IntType: ("int", "integer"),
    inspect.FloatType: ("float", "number"),
    inspect.StrType: ("str", "string"),
    inspect.BoolType: ("bool", "boolean"),
    inspect.NoneType: ("None", "nil"),
    inspect.AnyType: ("Any", "any"),
}


def _fields(struct: type) -> tuple[inspect.Field, ...]:
    info = inspect.type_info(struct)
    while isinstance(info, inspect.Metadata):
        info = info.type
    assert isinstance(info, inspect.StructType)
    # Inherited arguments come first in a struct, and belong last in a reference.
    return tuple(
        sorted(info.fields, key=lambda field: (not field.required, field.name == "caller"))
    )


def _description(field: inspect.Field) -> str:
    assert isinstance(field.type, inspect.Metadata), f"{field.name} needs a doc()"
    return str((field.type.extra_json_schema or {})["description"])


def _spell(node: inspect.Type, shapes: dict[str, type]) -> tuple[str, str]:
    """A type in Python and in words. The structs that it mentions are added to `shapes`."""
    match node:
        case inspect.Metadata():
            return _spell(node.type, shapes)
        case inspect.UnionType():
            python, words = zip(*(_spell(each, shapes) for each in node.types), strict=True)
            return " | ".join(python), " or ".join(words)
        case inspect.ListType():
            item, item_words = _spell(node.item_type, shapes)
            return f"list[{item}]", f"list of {item_words}"
        case inspect.DictType():
            value, value_words = _spell(node.value_type, shapes)
            return f"dict[str, {value}]", f"map of {value_words}"
        case inspect.LiteralType():
            values = ", ".join(map(json.dumps, node.values))
            return f"Literal[{values}]", ", ".join(f"`{value}`" for value in node.values)
        case inspect.StructType():
            name = node.cls.__name__
            if name not in shapes:
                shapes[name] = node.cls
                for field in node.fields:
                    _spell(field.type, shapes)
            return name, f"[{name}](#{name.lower()})"
    return _SCALARS[type(node)]


def schema() -> str:
    types = [kind for method in TABLE.values() for kind in (method.arguments, method.reply)]
    references, definitions = msgspec.json.schema_components(types)
    pairs = zip(references[::2], references[1::2], strict=True)
    document: dict[str, Any] = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": NOTICE,
        "methods": {
            name: {"doc": method.doc, "arguments": given, "reply": reply, "errors": method.errors}
            for (name, method), (given, reply) in zip(TABLE.items(), pairs, strict=True)
        },
        "$defs": definitions,
    }
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _table(heading: str, struct: type, shapes: dict[str, type]) -> Iterator[str]:
    if fields := _fields(struct):
        yield f"| {heading} | type | meaning |\n|---|---|---|"
        for field in fields:
            words = _spell(field.type, shapes)[1]
            if field.default not in (msgspec.NODEFAULT, None):
                words += f"; default `{json.dumps(field.default)}`"
            elif not field.required:
                words = words.removesuffix(" or nil") + "; optional"
            yield f"| `{field.name}` | {words} | {_description(field)} |"
        yield ""


def reference() -> str:
    shapes: dict[str, type] = {}
    lines = [
        f"<!-- {NOTICE} -->\n# Methods\n",
        "[README.md](README.md) has the wire format, and the errors that any method can give.\n",
        " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in TABLE) + "\n",
    ]
    for name, method in TABLE.items():
        lines += [f"## {name}\n", method.doc + "\n"]
        lines += _table("argument", method.arguments, shapes)
        lines += _table("reply", method.reply, shapes)
        if method.errors:
            lines += [f"- `{errno}`: {when}." for errno, when in method.errors.items()] + [""]
    lines.append("# Shapes\n")
    for name, struct in sorted(shapes.items()):
        lines += [f"## {name}\n", (struct.__doc__ or "") + "\n", *_table("key", struct, shapes)]
    return "\n".join(lines)


def _declaration(method: Method, shapes: dict[str, type]) -> str:
    fields = _fields(method.arguments)
    spelt = {field.name: _spell(field.type, shapes)[0] for field in fields}
    positional: list[str] = []
    by_name: list[str] = []
    for each in fields:
        optional = f"{each.name}: {spelt[each.name].removesuffix(' | None')} | None = None"
        if each.required:
            positional.append(f"{each.name}: {spelt[each.name]}")
        else:
            stays_positional = (getattr(each.type, "extra", None) or {}).get("positional")
            (positional if stays_positional else by_name).append(optional)
    parameters = ", ".join(["self", *positional, *(["*", *by_name] if by_name else [])])
    reply = _spell(inspect.type_info(method.reply), shapes)[0]
    doc = "\n        ".join(textwrap.wrap(method.doc, 86))
    signature = f"{method.name.replace('.', '_')}({parameters}) -> {reply}"
    signature = re.sub(rf"\b({'|'.join(shapes)})\b", r"shapes.\1", signature)
    return f'    @Remote\n    def {signature}:\n        """{doc}"""\n'


def _typed_dict(struct: type, shapes: dict[str, type]) -> str:
    lines = [f"class {struct.__name__}(TypedDict):"]
    for field in _fields(struct):
        python = _spell(field.type, shapes)[0]
        lines.append(f"    {field.name}: {python if field.required else f'NotRequired[{python}]'}")
    return "\n".join(lines if len(lines) > 1 else [*lines, "    pass"]) + "\n"


def _tidied(path: str, source: str) -> str:
    for command in (["check", "--fix-only", "--select", "F401,I"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", path]
        source = subprocess.run(
            ruff, input=source, capture_output=True, encoding="utf-8", check=True, cwd=ROOT
        ).stdout
    return source


def client_modules() -> dict[str, str]:
    shapes: dict[str, type] = {}
    declarations = [_declaration(method, shapes) for method in TABLE.values()]
    imports = "from typing import Any, Literal, NotRequired, TypedDict\n"
    modules = {
        f"{CLIENT}/methods.py": (
            f'"""A typed method for each of the daemon\'s.\n\n{NOTICE}\n"""\n\n{imports}'
            "from perfd_client import shapes\nfrom perfd_client.typed import Remote\n"
            "class Methods:\n" + "\n".join(declarations)
        ),
        f"{CLIENT}/shapes.py": (
            f'"""The shapes of replies and of nested arguments.\n\n{NOTICE}\n"""\n\n'
            f"from __future__ import annotations\n{imports}"
            + "".join(_typed_dict(shapes[name], shapes) for name in sorted(shapes))
        ),
    }
    return {path: _tidied(path, source) for path, source in modules.items()}


def generated_files() -> dict[str, str]:
    return {"proto/schema.json": schema(), "proto/methods.md": reference(), **client_modules()}


if __name__ == "__main__":
    for name, text in generated_files().items():
        (ROOT / name).write_text(text, encoding="utf-8")
