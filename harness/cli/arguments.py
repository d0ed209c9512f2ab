"""Options for the commands that take no overrides."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from ..errors import UserError


class Parser(argparse.ArgumentParser):
    """Never ends the process, since only the outermost command sets an exit status."""

    def __init__(self, command: str, purpose: str) -> None:
        super().__init__(command, description=purpose, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}.\n{self.format_usage().strip()}")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace | None:
        """None once the help has been printed."""
        if {"-h", "--help"} & set(arguments):
            self.print_help()
            return None
        return self.parse_intermixed_args(arguments)
