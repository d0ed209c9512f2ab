"""The outermost command, and the only place that sets an exit status."""

import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from ..errors import UserError, did_you_mean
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


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(metadata.version("segharness") if command == "--version" else _usage())
        return 0
    try:
        with console_messages(), stop_on_sigterm():
            if command not in COMMANDS:
                raise UserError(f"There is no command {command}.{did_you_mean(command, COMMANDS)}\n{_usage()}")
            return import_module(f".{command}", __package__).run(arguments) or 0
    except UserError as error:
        say(f"Error: {error}")
        return 2
    except (KeyboardInterrupt, Stopped) as stop:
        say("Stopped. What was finished is kept: run the same command with resume=true to go on.")
        return 130 if isinstance(stop, KeyboardInterrupt) else 143
    except Crashed as crash:
        say(str(crash))
        return 1
