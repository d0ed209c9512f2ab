"""The outermost command, and the only place that sets an exit status."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from ..errors import UserError, did_you_mean
from ..failures import explained_failures
from ..garbage_collection import collector_paused
from .console import Crashed, Stopped, console_messages, say, stop_on_sigterm

COMMANDS = {
    "evaluate": "score a model on a dataset",
    "train": "fine-tune a model, then score it",
    "robustness": "score a model under corruptions",
    "predict": "run a model on new photos, video or scenes",
    "compare": "test whether runs differ",
    "export": "write a paper's table and figures",
    "report": "write a run's report.html",
    "rescore": "score a finished run again, under other thresholds or classes",
    "audit": "find faults in a dataset, with no model",
    "distribution": "check synthetic data against the real",
}


def _usage() -> str:
    listed = "\n".join(f"  {name:<14}{purpose}" for name, purpose in COMMANDS.items())
    return (
        f"Usage: segharness COMMAND ...\n\nEvaluate segmentation models, with confidence intervals.\n\n{listed}\n\n"
        "Try: segharness evaluate dataset=coralscapes model=segformer\n"
        "Each command has its own --help.\nFor runs of a task of your own: segharness --import MODULE COMMAND ..."
    )


@collector_paused()
def _command(name: str) -> Callable[[Sequence[str]], int]:
    """Only the one that is called for is imported."""
    match name:
        case "evaluate":
            from .evaluate import run
        case "train":
            from .train import run
        case "predict":
            from .predict import run
        case "compare":
            from .compare import run
        case "robustness":
            from .robustness import run
        case "export":
            from .export import run
        case "report":
            from .report import run
        case "rescore":
            from .rescore import run
        case "audit":
            from .audit import run
        case "distribution":
            from .distribution import run
        case _:
            raise UserError(f"There is no command {name}.{did_you_mean(name, COMMANDS)}\n{_usage()}")
    return run


def _import_users_module(name: str) -> None:
    """A run folder never says what to import, so the user names the module that registers a task."""
    sys.path.append(str(Path.cwd()))
    try:
        import_module(name)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(f"Cannot import {name}: {error}. Run the command in its folder, or set PYTHONPATH.") from error


def _run(words: Sequence[str]) -> int:
    while len(words) > 1 and words[0] == "--import":
        _import_users_module(words[1])
        words = words[2:]
    command, *arguments = words or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        from importlib import metadata

        print(metadata.version("segharness"))
        return 0
    with explained_failures(f"running segharness {command}"):
        return _command(command)(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with console_messages(), stop_on_sigterm():
            return _run(sys.argv[1:] if argv is None else argv)
    except UserError as error:
        status, message = 2, f"Error: {error}"
    except (KeyboardInterrupt, Stopped) as stop:
        status = 130 if isinstance(stop, KeyboardInterrupt) else 143
        message = "Stopped. What was finished is kept: run the same command with resume=true to continue."
    except Crashed as crash:
        status, message = 1, str(crash)
    with console_messages():
        say(message)
    return status
