"""The model beside the running kernel."""

from dataclasses import asdict

from perfd.report.terminal import paragraph, say, show_table
from perfd.studies.verify.compare import Comparison, Verification
from perfd.studies.verify.operations import TOLERANCE


def show_verification(result: Verification) -> None:
    say(f"Linux {result.kernel} on {result.architecture}", "bold")
    added = f", with the kernel change {', '.join(result.changes)}" if result.changes else ""
    say(f"The model follows Linux 6.12{added}.")
    say(f"Interrupts at CPU {result.target} for each operation from CPU {result.caller}", "bold")
    show_table(
        ("operation", "predicted", "measured", "±", "µs", "agrees"),
        [
            (
                each.title,
                each.predicted,
                each.measured,
                each.tolerance,
                round(each.time_ns / 1000),
                _verdict(each),
            )
            for each in result.operations
        ],
    )
    total = len(result.operations)
    agreeing = sum(each.agrees for each in result.operations)
    say(
        f"{agreeing} of {total} agree, over {result.rounds} rounds of up to {result.count:,}.",
        "green" if result.agrees else "yellow" if result.explained else "red",
    )
    for sentence in result.unmeasured:
        paragraph(sentence)
    differing = [each for each in result.operations if not each.agrees]
    for each in differing:
        if each.known_difference:
            paragraph(each.known_difference)
    if not result.explained:
        paragraph(
            f"Other work can interrupt CPU {result.target} too, so try a quieter --target. "
            "Nothing is patched while another program counts major faults. "
            "If the difference stays, this kernel departs from the model."
        )


def as_json(result: Verification) -> dict[str, object]:
    return {
        **asdict(result),
        "operations": [{**asdict(each), "agrees": each.agrees} for each in result.operations],
        "tolerance": TOLERANCE,
        "agrees": result.agrees,
        "explained": result.explained,
    }


def _verdict(operation: Comparison) -> str:
    return "yes" if operation.agrees else "known" if operation.known_difference else "NO"
