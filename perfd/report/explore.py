"""What an exploration found."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from perfd.report.document import paragraphs
from perfd.report.terminal import say, show
from perfd.studies.explore import Exploration


def replay_command(
    result: Exploration,
    file: str,
    number: int | None,
    changes: Mapping[str, str] | None,
    invariant_files: Iterable[str],
) -> str | None:
    if result.shortest is None:
        return None
    which = [] if number is None else ["--scenario", str(number)]
    for name, form in (changes or {}).items():
        which += ["--change", f"{name}={form}"]
    for each in invariant_files:
        which += ["--invariant", each]
    return shlex.join(
        ["perfd", "explore", file, *which, "--order", ",".join(result.shortest.order)]
    )


def show_exploration(result: Exploration, command: str | None, seed: int) -> None:
    show(*paragraphs(result.assumptions, "caveat"))
    if result.exhaustive:
        tried = f"all {result.orders:,} orders"
    elif result.orders == 1:
        tried = "this order"
    else:
        half = result.orders // 2
        tried = f"the first {half:,} orders and a sample of {half:,} more (seed {seed})"
    if result.shortest is None:
        say(f"{result.name}: nothing fails in {tried}.", "green")
    else:
        say(f"{result.name}: of {tried}, {result.failing:,} failed. The shortest:", "red")
        for move, told in zip(result.shortest.order, result.shortest.story, strict=True):
            say(f"  {move:<6} {told}")
        for problem in result.shortest.problems:
            say(f"  => {problem}", "bold")
        say(f"  Replay it: {command}")
    _show_range(result)


def _show_range(result: Exploration) -> None:
    if (least := result.cheapest) is None or (most := result.dearest) is None:
        return
    label = f"  Cross-calls in the {'orders that pass' if result.failing else 'parallel blocks'}:"
    if least.xcalls == most.xcalls:
        scope = ", whatever the order" if result.exhaustive else ", in each that was tried"
        say(f"{label} {least.xcalls:,}{scope * (result.orders > 1)}.")
        return
    say(f"{label} {least.xcalls:,} to {most.xcalls:,}.")
    for extreme, run in (("fewest", least), ("most", most)):
        say(f"    {extreme:<6} --order {','.join(run.order)}")


def as_json(result: Exploration, command: str | None) -> dict[str, Any]:
    return {**asdict(result), "replay": command}
