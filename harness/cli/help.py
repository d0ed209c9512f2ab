"""What --help prints: a command's purpose, two examples and its main keys, on one screen."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

WIDTH = 100
_KEY_WIDTH = 28


def asks_for_help(arguments: Sequence[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


@dataclass(frozen=True)
class Help:
    command: str
    purpose: str
    examples: tuple[str, str]
    """The arguments of each. A line break continues the command."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """An override or a flag as it is typed, and what it means."""

    @property
    def introduction(self) -> str:
        examples = [f"  segharness {self.command} {example}".replace("\n", " \\\n      ") for example in self.examples]
        return "\n".join([textwrap.fill(self.purpose, WIDTH), "", "Examples:", *examples])

    def __str__(self) -> str:
        rows = [
            textwrap.fill(
                meaning, WIDTH, initial_indent=f"  {key} ".ljust(_KEY_WIDTH), subsequent_indent=" " * _KEY_WIDTH
            )
            for key, meaning in self.keys.items()
        ]
        return "\n".join(
            [
                f"Usage: segharness {self.command} KEY=VALUE ...\n\n{self.introduction}\n\nMain keys:",
                *rows,
                "\n--cfg job prints every key with its value, and the manual explains each (docs/configuration.md).",
            ]
        )
