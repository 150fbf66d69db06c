"""What `exec`, `replay` and `compare` all say: the verdict, its cause, the cures and the notes."""

from collections.abc import Iterator, Sequence
from typing import Any

from perfd.cost.caveats import tickless_cpus
from perfd.cost.gate import Ruling
from perfd.cost.groups import Group
from perfd.cost.result import Result, most_on_one
from perfd.cost.setting import Setting
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.model.machine.costs import complete_profile
from perfd.model.machine.overview import kernel_of
from perfd.model.machine.presets import with_preset
from perfd.notes import CODES, Note, texts
from perfd.report.document import Block, Table, Text, counted, paragraphs
from perfd.report.terminal import cell_text
from perfd.studies.answer import Answer
from perfd.studies.cures.trying import Cure
from perfd_client.shapes import LedgerView

_GUESSED_RATE = Note(
    "assumed_rate", "Samples by period follow how often their event occurs, which is assumed."
)


def worst_cpu(setting: Setting) -> str:
    return f"worst {'isolated' if setting.isolated else 'other'} CPU"


def headline(answer: Answer) -> list[Block]:
    """Whether the budget holds, if there is one."""
    if (ruling := answer.ruling) is None:
        return []
    if ruling.verdict == "over":
        more = f" --verbose has {len(ruling.breaches) - 1} more." * (len(ruling.breaches) > 1)
        return [Text(f"Fail: over the budget. {ruling.breaches[0]}{more}", "bad")]
    if ruling.verdict == "cannot_tell":
        return [Text(f"Fail: cannot tell. {_with_code(ruling.doubts[0])}", "doubt")]
    per_second, burst, _ = answer.budget
    limits = [f"the budget of {per_second or 0:g} a second"] * (per_second is not None)
    limits += [f"the burst of {burst or 0:,}"] * (burst is not None)
    accepted = ", ".join(dict.fromkeys(note.code for note in ruling.accepted))
    waiver = f", with {accepted} accepted" * bool(accepted)
    return [Text(f"Pass: {answer.result.name} is within {' and '.join(limits)}{waiver}.", "good")]


def _with_code(note: Note) -> str:
    return f"{note.text} [{note.code}]" if note.stops_a_pass else note.text


def cost_sentences(answer: Answer, whose: str = "Its") -> list[str]:
    """The steady state's rate and its main cause, and the worst second."""
    result, setting, ruling = answer.diagnosed, answer.setting, answer.ruling
    if result.steady is None:
        return []
    if stated := ruling and " ".join(ruling.setting.stated):
        whose = f"With {stated}, {whose[0].lower()}{whose[1:]}"
    is_low = is_lower_bound(result.notes)
    worst = max(result.worst_second.values(), default=0)
    burst = f" The worst second of the whole run has {worst:,} on one CPU." * bool(worst)
    if answer.diagnosis is None:
        spared = "the isolated CPUs" if setting.isolated else "every CPU but its own"
        seen = ", as far as can be seen" * is_low
        return [f"{whose} steady state leaves {spared} alone{seen}.{burst}"]
    total, most = map(cell_text, result.load(setting.watched))
    return [
        f"{whose} steady state makes {'at least ' * is_low}{total} disturbances a second, and "
        f"{most} on the {worst_cpu(setting)}.{burst}",
        answer.diagnosis.sentence,
    ]


def is_lower_bound(notes: Sequence[Note]) -> bool:
    return any(CODES[note.code].is_lower_bound for note in notes)


def best_cure(answer: Answer) -> list[Block]:
    if answer.ruling and answer.passes:
        return []
    if not (answer.cures and (best := answer.cures[0]).helps):
        return paragraphs(filter(None, [answer.uncured]))
    total, most = map(cell_text, best.load)
    said = f"That leaves {total} a second, and {most} on the worst. {_judgement(best, answer)}."
    return [Text(f"Best cure: {best.action}. {said} It gives up {best.gives_up}.")]


def context(answer: Answer, title: str) -> list[Block]:
    """What was run where, and the caveats that the headline has not given."""
    caveats = _caveats(answer)
    if answer.ruling and answer.ruling.verdict == "cannot_tell":
        caveats.remove(answer.ruling.doubts[0])
    said = paragraphs(map(_with_code, caveats), "caveat")
    return [Text(title, "heading"), Text(answer.setting.summary), *said]


def _notes(answer: Answer) -> list[Note]:
    ruled = [*answer.ruling.doubts, *answer.ruling.accepted] if answer.ruling else []
    guessed = [_GUESSED_RATE] * bool(answer.result.samples_max and not answer.ruling)
    return list(dict.fromkeys([*ruled, *answer.result.notes, *guessed]))


def _caveats(answer: Answer) -> list[Note]:
    """The notes to warn of, gravest first. A budget's gate has dealt with those of the kernel."""
    notes = [
        n for n in _notes(answer) if n.is_caveat and not (answer.ruling and n.code == "kernel")
    ]
    return sorted(notes, key=lambda note: not note.stops_a_pass)


def _judgement(cure: Cure, answer: Answer) -> str:
    if cure.never_counted:
        return f"No cure: {', '.join(cure.never_counted)} would never run"
    if cure.within_budget:
        return "Within the budget"
    if not cure.helps:
        return "Not enough"
    if cure.within_budget is not None:
        return "Still over the budget"
    return "Every event then runs" if answer.diagnosed.collected.never_counted else "It helps"


def detail_of(answer: Answer, tables: Sequence[Block], statements: Sequence[str]) -> list[Block]:
    """Build what `--verbose` adds: the cures, the command's own tables, and the notes."""
    blocks = paragraphs([*(answer.ruling.breaches if answer.ruling else ()), *_outside(answer)])
    if answer.cures:
        rows = [(c.action, *c.load, _judgement(c, answer), c.gives_up) for c in answer.cures]
        now = ("No change", *answer.diagnosed.load(answer.setting.watched), "", "")
        headings = ["change", "all CPUs", worst_cpu(answer.setting), "result", "gives up"]
        note = "Each was run by itself on the model. Figures are disturbances a second."
        blocks.append(Table("Cures", headings, [now, *rows], note))
    blocks += tables
    for key, notes in _lists(answer.result).items():
        width = 3 if any(note.first_line for note in notes) else 2
        listed = [(note.text, note.count, note.first_line)[:width] for note in notes]
        title = key.replace("_", " ").capitalize()
        blocks += [Table(title, ["", "times", "first line"][:width], listed)] * bool(listed)
    said = [*(note.text for note in answer.result.notes if note.code == "statement"), *statements]
    return [*blocks, Text("Assumptions", "heading"), *paragraphs(said, "item")]


def _lists(result: Result) -> dict[str, list[Note]]:
    return {
        key: [note for note in result.notes if CODES[note.code].listed_in == key]
        for key in ("skipped", "not_served", "assumed")
    }


def _outside(answer: Answer) -> Iterator[str]:
    """What else happens to the isolated CPUs."""
    result, setting = answer.result, answer.setting
    if answer.ruling is None or result.start_up is None or result.shutdown is None:
        return
    first, last = (
        most_on_one(each, setting.isolated) for each in (result.start_up, result.shutdown)
    )
    yield (
        f"--budget is for the steady state. An isolated CPU also takes up to"
        f" {counted(first, 'disturbance')} at start-up, and {last:,} at shutdown."
    )
    description = setting.description
    has_watchdog = description is not None and kernel_of(description)["nmi_watchdog"]
    if description and has_watchdog and (cpus := {*setting.isolated} - tickless_cpus(description)):
        yield (
            f"The NMI watchdog also interrupts isolated CPUs {format_cpu_list(cpus)} about every"
            " 8 s while they are busy. It does so whatever runs, so no budget counts it."
        )


def phase_json(ledger: LedgerView, setting: Setting) -> dict[str, Any]:
    return {
        "span_ns": ledger["now"],
        "counts": ledger["total"],
        "estimates": ledger["estimates"],
        "worst_isolated_cpu": most_on_one(ledger, setting.isolated) if setting.isolated else None,
        "entries": ledger["entries"],
    }


def result_json(result: Result) -> dict[str, Any]:
    """What a program and a policy both have."""
    return {
        "worst_second": max(result.worst_second.values(), default=0),
        "collected": result.collected._asdict(),
        "pace": result.pace,
        "rates": rates_json(result),
        "notes": list(map(_note_json, result.notes)),
    }


def rates_json(result: Result) -> list[dict[str, Any]]:
    return [
        {"cpu": cpu, "cause": cause, "per_second": rate}
        for cpu, causes in sorted(result.rates.items())
        for cause, rate in causes.items()
    ]


def harshest_json(answer: Answer) -> list[dict[str, Any]] | None:
    """A diff cannot play the calls again, so it is given what open assumptions could hide."""
    setting = answer.setting
    if not (answer.run_in and answer.result.steady and setting.isolated and setting.open):
        return None
    if not {*setting.open} - {"target"} and "target" not in answer.result.uses:
        return rates_json(answer.result)
    return rates_json(answer.run_in(setting.harshest()))


def _note_json(note: Note) -> dict[str, Any]:
    return {"code": note.code, "effect": note.effect, "text": note.text, "count": note.count}


def _gate_json(ruling: Ruling, answer: Answer) -> dict[str, Any]:
    return {
        "verdict": ruling.verdict,
        "budget": answer.budget.per_second,
        "burst": answer.budget.burst,
        "codes": list(dict.fromkeys(note.code for note in ruling.doubts)),
        "option": ruling.option,
        "judged_with": ruling.setting.stated,
        "accepted": list(dict.fromkeys(note.code for note in ruling.accepted)),
    }


def answer_json(
    answer: Answer, sentences: Sequence[str], guest_groups: Sequence[Group] = ()
) -> dict[str, Any]:
    setting, ruling, diagnosis = answer.setting, answer.ruling, answer.diagnosis
    before = answer.diagnosed.load(setting.watched)._asdict()
    return {
        "gate": ruling and _gate_json(ruling, answer),
        "accept": sorted(answer.budget.accept),
        "over_budget": [*ruling.breaches, *texts(ruling.doubts)] if ruling else [],
        "outside_the_budget": list(_outside(answer)),
        "verdict": {
            "sentences": sentences,
            "cause": diagnosis and {**diagnosis._asdict(), "sentence": diagnosis.sentence},
            "cures": [
                {
                    **{key: value for key, value in cure._asdict().items() if key != "load"},
                    **cure.load._asdict(),
                    "policy": diagnosis and diagnosis.policy,
                    "before": before,
                }
                for cure in answer.cures
            ],
            "never_counted": answer.result.collected.never_counted,
        },
        "caveats": texts(_caveats(answer)),
        "notes": list(map(_note_json, _notes(answer))),
        "machine": machine_json(setting, guest_groups),
        "isolated": setting.isolated,
    }


def lists_json(result: Result) -> dict[str, Any]:
    return {
        key: [{"reason": n.text, "count": n.count, "first_line": n.first_line} for n in notes]
        for key, notes in _lists(result).items()
    }


def machine_json(setting: Setting, guest_groups: Sequence[Group] = ()) -> dict[str, Any]:
    """Describe the setting, so that `perfd diff` can tell whether two runs are alike."""

    def in_order(groups: Sequence[Group]) -> str:
        return ",".join(sorted(each.text for each in groups)) or "none"

    description = setting.description
    idle = [cpu["cpu"] for cpu in setting.cpus if cpu["online"] and not cpu["busy"]]
    return {
        "summary": setting.summary,
        "kernel": description and kernel_of(description),
        "options": {
            "already": in_order(setting.already),
            "idle": format_cpu_list(idle) or "none",
            "guest": format_cpu_list(c["cpu"] for c in setting.cpus if c["in_guest"]) or "none",
            "guest-events": in_order(guest_groups),
            "costs": description and complete_profile(with_preset(description).costs).name,
        },
    }
