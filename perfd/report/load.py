"""The results of a load test."""

from perfd.report.terminal import say, show_table
from perfd_client.load.run import Comparison


def show_load(comparison: Comparison) -> None:
    on, off = comparison.with_capabilities, comparison.without_capabilities
    say(f"{on.requests:,} requests from {comparison.plan.connections:,} connections", "bold")
    if (rate := comparison.plan.rate) is not None:
        say(f"Asked for {rate:,g} a second. Latency runs from when each should have been sent.")
    rows: list[tuple[str, float, float]] = [
        ("requests a second", on.requests_per_second, off.requests_per_second),
        *(
            (f"latency {key} (µs)", on.latency_us[key], off.latency_us[key])
            for key in on.latency_us
        ),
        ("cross-calls made", on.xcalls, off.xcalls),
        ("cross-calls avoided", on.avoided, off.avoided),
    ]
    show_table(["read capabilities", "on", "off"], rows)
    extra = off.xcalls - on.xcalls
    if comparison.avoided_confirmed:
        say(f"Checked: with the capabilities off, exactly {extra:,} more cross-calls.", "green")
    else:
        say(f"MISMATCH: {on.avoided:,} avoided, but {extra:,} more without capabilities.", "red")
