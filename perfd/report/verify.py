"""The model beside the running kernel."""

from dataclasses import asdict

from perfd.report.terminal import paragraph, say, show_table
from perfd.studies.verify.compare import TOLERANCE, Comparison, Verification


def show_verification(result: Verification) -> None:
    say(
        f"Linux {result.kernel} on {result.architecture}: "
        f"interrupts at CPU {result.target} for each operation from CPU {result.caller}",
        "bold",
    )
    show_table(
        ("operation", "predicted", "measured", "ns", "agrees"),
        (
            (each.title, each.predicted, each.measured, round(each.time_ns), _verdict(each))
            for each in result.operations
        ),
    )
    total = len(result.operations)
    agreeing = sum(each.agrees for each in result.operations)
    say(
        f"{agreeing} of {total} agree to within {TOLERANCE}, "
        f"over {result.rounds} rounds of {result.count:,}.",
        "green" if result.agrees else "yellow" if result.explained else "red",
    )
    differing = [each for each in result.operations if not each.agrees]
    for each in differing:
        if each.known_difference:
            paragraph(each.known_difference)
    if not result.explained:
        paragraph(
            f"Other work can interrupt CPU {result.target} too, so try a quieter --target. "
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
    return "yes" if operation.agrees else "no: newer kernel" if operation.known_difference else "NO"
