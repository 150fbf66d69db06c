"""The results of a load test."""

from perfd.report.terminal import say, show_table
from perfd_client.load.run import EXPLAINED_ONE_IN, Comparison, Run


def show_load(comparison: Comparison) -> None:
    on, off = comparison.with_capabilities, comparison.without_capabilities
    say(f"{on.requests:,} requests from {comparison.plan.connections:,} connections", "bold")
    if (rate := comparison.plan.rate) is not None:
        say(f"Asked for {rate:,g} a second. Latency runs from when each should have been sent.")
    columns = [_figures(run) for run in (on, off) if run is not None]
    show_table(
        ["read capabilities", "on", "off"] if off else ["", "the scenario"],
        [(label, *(column[label] for column in columns)) for label in columns[0]],
    )
    if on.modelled_latency_us:
        say(f"Modelled latency is an estimate, from about one event call in {EXPLAINED_ONE_IN}.")
    if on.refusals:
        say("")
        show_table(
            ["refused, though the scenario does not expect it", "times"], on.refusals.items()
        )
    if off is None:
        say("Copies of the scenario compete, so its expected values are not checked.")
        return
    extra = off.xcalls - on.xcalls
    if comparison.avoided_confirmed:
        say(f"Checked: with the capabilities off, exactly {extra:,} more cross-calls.", "green")
    else:
        say(f"MISMATCH: {on.avoided:,} avoided, but {extra:,} more without capabilities.", "red")


def _figures(run: Run) -> dict[str, float]:
    return {
        "requests a second": run.requests_per_second,
        **{f"latency {key} (µs)": value for key, value in run.latency_us.items()},
        **{f"modelled latency {key} (µs)": us for key, us in run.modelled_latency_us.items()},
        "cross-calls made": run.xcalls,
        "cross-calls avoided": run.avoided,
    }
