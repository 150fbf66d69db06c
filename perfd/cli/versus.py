"""`perfd versus` runs another command twice, in this process, and diffs what it prints."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from perfd.cli.common import OutputPath
from perfd.cli.diff import check_one_format, difference_options, give_difference
from perfd.cli.help import Command

if TYPE_CHECKING:
    from perfd.formats.results import Result

COMMANDS = ("run", "vpmu", "compare", "replay", "exec")


def _two_forms(ctx: click.Context, param: click.Parameter, text: str) -> tuple[str, str, str]:
    from perfd.errors import BadInput
    from perfd.formats.changes import parse_changes

    name, has_forms, given = text.partition("=")
    forms = given.split(",") if has_forms else ["corrected"]
    if len(forms) == 1:
        forms = ["absent", "corrected" if forms[0].strip() == "absent" else forms[0]]
    if len(forms) != 2:
        raise click.BadParameter("name two forms at most, as in pt_local=as_posted,corrected")
    try:
        (name, before), (_, after) = (parse_changes([f"{name}={f}"]).popitem() for f in forms)
    except BadInput as error:
        raise click.BadParameter(str(error)) from None
    if before == after:
        raise click.BadParameter(f"name two different forms, and not {before} twice")
    return name, before, after


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("change", callback=_two_forms)
@click.argument("name", type=click.Choice(COMMANDS), metavar="COMMAND")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
@difference_options
@click.pass_context
def versus(
    ctx: click.Context,
    change: tuple[str, str, str],
    name: str,
    arguments: tuple[str, ...],
    fail_if_worse: bool,
    tolerance: float,
    markdown: bool,
    as_json: bool,
) -> None:
    """Run something without and with a kernel change, side by side.

    CHANGE is a name from `perfd list changes`, which sets absent beside corrected. NAME=FORM sets
    absent beside that form, and NAME=FORM,FORM names both. COMMAND is run, vpmu, compare, replay or
    exec, with its own arguments.
    """
    from dataclasses import replace

    from perfd.cost.diff import compare_results
    from perfd.cost.transcript import STEPS_KEPT_MAX, listening
    from perfd.errors import BadInput

    changed, *forms = change
    inner = ctx.with_resource(_parsed(ctx, name, arguments, changed))
    as_json |= inner.params.get("as_json", False)
    check_one_format(as_json, markdown)
    piped = sys.stdin.buffer.read() if name != "exec" and _reads_standard_input(arguments) else None
    with listening() as transcript:
        before = _result(inner, changed, forms[0], piped)
        transcript.rewind()
        after = _result(inner, changed, forms[1], piped)
    if before.failure and after.failure:
        raise BadInput(after.failure)
    # Their summaries differ by the change that was asked for, which needs no warning.
    after = replace(after, machine=before.machine)
    difference = compare_results(
        before, after, tolerance=tolerance, labels=(forms[0], forms[1]), judges_all=True
    )
    if not transcript.is_whole:
        difference.caveats.append(f"Only the first {STEPS_KEPT_MAX:,} steps' answers are compared.")
    difference = replace(difference, steps=list(transcript.disagreements.values()))
    give_difference(
        difference, as_json=as_json, markdown=markdown, fails=fail_if_worse, every_figure=True
    )


def _reads_standard_input(arguments: Sequence[str]) -> bool:
    return any(each.rpartition("=")[2] == "-" for each in arguments)


def _parsed(ctx: click.Context, name: str, arguments: Sequence[str], changed: str) -> click.Context:
    root = ctx.find_root()
    assert isinstance(root.command, click.Group)
    command = root.command.commands[name]
    inner = command.make_context(name, list(arguments), parent=root)
    for param in command.params:
        if isinstance(param.type, OutputPath) and inner.params[str(param.name)] is not None:
            raise click.UsageError(
                f"both runs would write {param.opts[0]}'s file; for each form's own, run"
                f" `perfd {name} --change {changed}=FORM`"
            )
    if inner.params.get("budget") is not None:
        raise click.UsageError(
            f"versus judges no --budget; for that, run `perfd {name} --change {changed}=FORM`"
        )
    if changed in (inner.params["changes"] or {}):
        raise click.UsageError(f"versus chooses the form of {changed}, so leave out its --change")
    return inner


def _result(inner: click.Context, changed: str, form: str, piped: bytes | None) -> Result:
    """A command that cannot run under this form gives a result that says why."""
    from dataclasses import replace
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from perfd.errors import BadInput, Refusal
    from perfd.formats.results import Result, parse_result
    from perfd_client import PerfdError

    label, printed, complaints = f"{changed}={form}", io.StringIO(), io.StringIO()
    run = click.Context(inner.command, inner.parent, inner.info_name)
    run.params = {**inner.params, "changes": {**(inner.params["changes"] or {}), changed: form}}
    with ExitStack() as stack:
        saved = None
        if "json_file" in run.params:
            saved = Path(stack.enter_context(TemporaryDirectory())) / "result.json"
            run.params["json_file"] = str(saved)
            click.echo(f"With {label}:", err=True)
            stack.enter_context(_program_prints_to_standard_error())
        else:
            run.params["as_json"] = True
        stack.enter_context(_standard_input(piped))
        status: Any = 0
        try:
            with redirect_stdout(printed), redirect_stderr(complaints), run:
                inner.command.invoke(run)
        except SystemExit as error:
            status = error.code
        except (BadInput, Refusal, PerfdError) as error:
            return Result(label, "", {}, failure=str(error))
        text = saved.read_text() if saved and saved.exists() else printed.getvalue()
    if not text:
        return Result(label, "", {}, failure=complaints.getvalue().strip().removeprefix("perfd: "))
    return replace(parse_result(label, text), status=status if saved else 0)


@contextmanager
def _standard_input(data: bytes | None) -> Iterator[None]:
    own = sys.stdin
    sys.stdin = own if data is None else io.TextIOWrapper(io.BytesIO(data))
    try:
        yield
    finally:
        sys.stdin = own


@contextmanager
def _program_prints_to_standard_error() -> Iterator[None]:
    """Standard output is kept for the comparison."""
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(own, 1)
        os.close(own)
