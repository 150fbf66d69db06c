"""One self-contained HTML page: no scripts, no requests, and every user's string escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from perfd.cost.causes import cause_name
from perfd.formats.outputs import write_whole
from perfd.model.hardware.clock import format_duration
from perfd.model.hardware.cpulist import format_cpu_list
from perfd.report.document import Document
from perfd.report.html.view import abbreviated, share, view_of
from perfd.report.ledger import figure_name
from perfd.report.terminal import cell_text, printable


def write_page(path: str, page: Document) -> None:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Control characters can reorder nearby text, and lone surrogates cannot be saved.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        abbreviated=abbreviated,
        cause_name=cause_name,
        cell_text=cell_text,
        figure_name=figure_name,
        cpu_list=format_cpu_list,
        duration=format_duration,
        exact="{:,}".format,
        share=share,
    )
    text = environment.get_template("page.html.jinja").render(page=page, view=view_of(page))
    write_whole(path, [text.encode()])
