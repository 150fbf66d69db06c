"""The daemon's configuration file.

It names the token's file and never holds the token, since a mistake in it is quoted in the log.
"""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from perfd.formats.documents import load_document
from perfd.formats.machine import relative_to
from perfd.formats.text import read_text
from perfd.model.machine.checking import Invalid, check
from perfd.model.machine.description import Strict
from perfd_client.address import UnixAddress, parse_address


class Config(Strict):
    """Each key but `version` is also an option of `perfd serve`."""

    version: Literal[1] = 1
    listen: str | list[str] | None = None
    metrics: str | None = None
    machine: str | None = None
    token_file: str | None = None
    journal: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    clock: Literal["manual", "real"] | None = None

    @property
    def addresses(self) -> list[str]:
        return [self.listen] if isinstance(self.listen, str) else self.listen or []


def load_config(source: str) -> Config:
    """Paths in the file are relative to the file."""
    directory = Path(source).parent

    def address(key: str, text: str) -> str:
        try:
            parsed = parse_address(text)
        except ValueError as error:
            raise Invalid([key], str(error)) from None
        return f"unix:{directory / parsed.path}" if isinstance(parsed, UnixAddress) else text

    def interpret(data: object) -> Config:
        config = check(data, Config, "key")
        for key in Config.__struct_fields__:
            value = getattr(config, key)
            if value == "" or "\0" in "".join(value if isinstance(value, list) else str(value)):
                raise Invalid([key], "it is empty, or holds a NUL")
        if config.journal and not (directory / config.journal).is_dir():
            raise Invalid(["journal"], f"{directory / config.journal} is not a directory")
        return replace(
            config,
            listen=[address("listen", each) for each in config.addresses],
            metrics=config.metrics and address("metrics", config.metrics),
            machine=config.machine and relative_to(directory, config.machine),
            token_file=config.token_file and str(directory / config.token_file),
            journal=config.journal and str(directory / config.journal),
        )

    return load_document(source, read_text(source), "configuration", interpret)
