"""Options for the commands that take no overrides."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from ..errors import UserError
from .help import WIDTH, Help, asks_for_help


class Parser(argparse.ArgumentParser):
    """Never ends the process, since only the outermost command sets an exit status."""

    def __init__(self, help_text: Help, usage: str) -> None:
        super().__init__(
            f"segharness {help_text.command}",
            usage=f"%(prog)s {usage}",
            description=help_text.introduction,
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=WIDTH, max_help_position=30),
            add_help=False,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}.\n{self.format_usage().strip()}\n--help lists the options.")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace | None:
        """None once the help has been printed."""
        if asks_for_help(arguments):
            self.print_help()
            return None
        options = self.parse_intermixed_args(arguments)
        # The other commands take `output_dir=DIR`, which here would be read as a run's folder.
        for run in getattr(options, "runs", []):
            key, equals, value = str(run).partition("=")
            if equals and key != "runs" and key in options and not run.exists():
                self.error(f"Write --{key.replace('_', '-')} {value} in place of {run}")
        return options
