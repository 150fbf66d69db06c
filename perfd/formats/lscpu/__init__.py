"""Saved lscpu output, in each of its forms.

`text` finds rows and fields. Rows, from `-p` and `-e`, say where each CPU is
(`rows`). Fields, from the summary, give only counts, so the numbering is guessed (`summary`).
"""

from perfd.errors import BadInput
from perfd.formats.lscpu.rows import survey_rows
from perfd.formats.lscpu.summary import Summary
from perfd.formats.lscpu.text import Fault, Output, read_json, read_plain
from perfd.formats.survey import Survey
from perfd.model.hardware.cpulist import format_cpu_list


def survey_lscpu(source: str, text: str) -> Survey | None:
    """Read lscpu's output in any of its forms. None if the text is not from lscpu."""
    try:
        output = read_json(source, text) or read_plain(text)
        return None if output is None else _survey(output)
    except Fault as fault:
        raise BadInput.at(source, *fault.args) from None


def _survey(output: Output) -> Survey:
    summary = Summary(output.fields)
    if not output.rows:
        return summary.survey()
    survey = survey_rows(output.rows)
    if not output.fields:
        return survey
    online = {place.cpu for place in survey.places if place.online}
    if differing := online ^ set(summary.listed("on-line") or online):
        raise Fault(
            output.rows[-1].line,
            f"the table and the summary disagree on CPUs {format_cpu_list(differing)}",
        )
    return survey._replace(identity=summary.identity())
