"""`segharness compare`."""

import atexit
import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from rich.text import Text

from ..analysis.comparison import compare_all
from ..analysis.comparison_files import (
    WRITERS,
    refuse_run_file,
    refuse_run_folder,
    verdicts,
    warnings_of,
    write_comparison,
)
from ..analysis.comparison_tables import comparison_blocks
from ..analysis.robustness.comparison import compare_runs
from ..analysis.robustness.comparison_files import ROBUSTNESS_WRITERS, robustness_blocks, write_robustness_comparison
from ..analysis.robustness.run import Robustness
from ..analysis.settings import is_sweep
from ..errors import UserError, format_list
from ..files import as_path
from ..garbage_collection import collector_paused
from ..log import warn
from ..render.formatting import printable
from ..render.table import Table
from ..render.terminal import show
from ..results.robustness_file import is_robustness_run
from .arguments import Parser
from .help import Help

HELP = Help(
    "compare",
    "Test whether runs on the same samples differ (paired tests, with Holm's correction), or which robustness run "
    "holds up better. Unless files are named, a report and every table go into a new folder in runs/, or into a "
    "sweep's comparison/.",
    ("runs/baseline runs/mine", "runs/grid --metric pixel_accuracy --latex table.tex"),
)


def _parser() -> Parser:
    parser = Parser(HELP, "RUN... [OPTIONS]")
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=as_path, help="runs or sweeps; the first is the baseline"
    )
    parser.add_argument("--metric", metavar="NAME", help="the score to judge by, in place of the headline")
    parser.add_argument("--all", action="store_true", help="print every row, not only the clearest")
    parser.add_argument("--output-dir", metavar="DIR", type=as_path, help="write the report and every table here")
    for name in WRITERS:
        parser.add_argument(f"--{name}", metavar="FILE", type=as_path, help=f"write the {name} file")
    return parser


def _default_folder(paths: Sequence[Path]) -> Path:
    if len(paths) == 1 and is_sweep(paths[0]):
        return paths[0] / "comparison"
    return Path("runs") / f"compare-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]


@dataclass(frozen=True)
class _Outcome:
    """What the command prints and writes, whatever it has compared."""

    blocks: Iterable[Table | str]
    verdict: str
    warnings: list[str]
    write_file: Callable[[str, Path], None]
    """Takes a key of `WRITERS`."""
    write_folder: Callable[[Path], Path]


def _compare_scores(paths: Sequence[Path], metric: str | None, brief: bool) -> _Outcome:
    comparisons = compare_all(paths, metric)
    warnings = warnings_of(comparisons)
    if robustness_runs := [path for path in paths if is_robustness_run(path)]:
        warnings.append(f"Of {format_list(robustness_runs)}, only the clean scores are compared.")
    return _Outcome(
        (block for comparison in comparisons for block in comparison_blocks(comparison, brief=brief)),
        "\n".join(verdicts(comparisons)),
        warnings,
        lambda name, path: WRITERS[name][1](path, comparisons),
        lambda folder: write_comparison(folder, comparisons),
    )


def _compare_robustness(paths: Sequence[Path], metric: str | None) -> _Outcome:
    comparison = compare_runs([Robustness.load(path) for path in paths], metric)
    return _Outcome(
        robustness_blocks(comparison),
        comparison.verdict,
        comparison.warnings,
        lambda name, path: ROBUSTNESS_WRITERS[name](path, comparison),
        lambda folder: write_robustness_comparison(folder, comparison),
    )


@collector_paused()
def run(arguments: Sequence[str]) -> int:
    if (options := _parser().read(arguments)) is None:
        return 0
    # Python's last searches for garbage would take a tenth of the command's time.
    atexit.register(gc.freeze)
    files = {name: path for name in WRITERS if (path := getattr(options, name))}
    for name, path in files.items():
        if path.is_dir():
            raise UserError(f"--{name} takes a file's name, but {path} is a folder. For a folder, use --output-dir.")
        refuse_run_file(path)
    if options.output_dir:
        refuse_run_folder(options.output_dir)
    if all(map(is_robustness_run, options.runs)):
        outcome = _compare_robustness(options.runs, options.metric)
    else:
        outcome = _compare_scores(options.runs, options.metric, brief=not options.all)
    for name, path in files.items():
        outcome.write_file(name, path)
    page = None
    if options.output_dir:
        page = outcome.write_folder(options.output_dir)
    elif not files:
        try:
            page = outcome.write_folder(_default_folder(options.runs))
        except (UserError, PermissionError) as error:
            warn("not_written", f"No report was written; name another folder with --output-dir. {error}")
    for warning in outcome.warnings:
        warn("compared_run", warning)
    show(outcome.blocks)
    if page:
        show([f"Report and tables: {page}"])
    show([Text(printable(outcome.verdict), style="bold")])
    return 0
