"""The outermost command, and the only place that sets an exit status."""

import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from ..errors import UserError, did_you_mean
from ..failures import explained_failures
from .console import Crashed, Stopped, console_messages, say, stop_on_sigterm

# Each is a module of this package with a `run(arguments)`, imported only when called for.
COMMANDS = {
    "evaluate": "score a model on a dataset",
    "train": "fine-tune a model, then score it",
    "compare": "test whether runs differ",
    "report": "write a run's report.html",
    "rescore": "read other thresholds from a run's records",
    "audit": "find faults in a dataset, with no model",
    "distribution": "check synthetic data against the real",
}


def _usage() -> str:
    listed = "\n".join(f"  {name:<14}{purpose}" for name, purpose in COMMANDS.items())
    return (
        f"Usage: segharness COMMAND ...\n\n{listed}\n\n"
        "Try: segharness evaluate dataset=coralscapes model=segformer\n"
        "Each command has its own --help."
    )


def _run(command: str, arguments: Sequence[str]) -> int:
    if command in ("-h", "--help", "--version"):
        print(metadata.version("segharness") if command == "--version" else _usage())
        return 0
    if command not in COMMANDS:
        raise UserError(f"There is no command {command}.{did_you_mean(command, COMMANDS)}\n{_usage()}")
    with explained_failures(f"running segharness {command}"):
        return import_module(f".{command}", __package__).run(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        with console_messages(), stop_on_sigterm():
            return _run(command, arguments)
    except UserError as error:
        status, message = 2, f"Error: {error}"
    except (KeyboardInterrupt, Stopped) as stop:
        status = 130 if isinstance(stop, KeyboardInterrupt) else 143
        message = "Stopped. What was finished is kept: run the same command with resume=true to go on."
    except Crashed as crash:
        status, message = 1, str(crash)
    with console_messages():
        say(message)
    return status
