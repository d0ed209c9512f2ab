"""`segharness compare`."""

from collections.abc import Sequence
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
from ..analysis.settings import is_sweep
from ..errors import UserError
from ..files import as_path
from ..log import warn
from ..render.formatting import printable
from ..render.terminal import show
from .arguments import Parser


def _parser() -> Parser:
    parser = Parser(
        "segharness compare",
        "Test whether runs on the same samples differ. Unless files are named, a report and every table go into a "
        "new folder in runs/, or into a sweep's comparison/.",
    )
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


def run(arguments: Sequence[str]) -> int:
    if (options := _parser().read(arguments)) is None:
        return 0
    files = {name: path for name in WRITERS if (path := getattr(options, name))}
    for name, path in files.items():
        if path.is_dir():
            raise UserError(f"--{name} takes a file's name, but {path} is a folder. For a folder, use --output-dir.")
        refuse_run_file(path)
    if options.output_dir:
        refuse_run_folder(options.output_dir)
    comparisons = compare_all(options.runs, options.metric)
    for name, path in files.items():
        WRITERS[name][1](path, comparisons)
    page, warnings = None, warnings_of(comparisons)
    if options.output_dir:
        page = write_comparison(options.output_dir, comparisons)
    elif not files:
        try:
            page = write_comparison(_default_folder(options.runs), comparisons)
        except (UserError, PermissionError) as error:
            warn("not_written", f"No report was written; name another folder with --output-dir. {error}")
    for warning in warnings:
        warn("compared_run", warning)
    show(block for comparison in comparisons for block in comparison_blocks(comparison, brief=not options.all))
    if page:
        show([f"Report and tables: {page}"])
    show([Text(printable("\n".join(verdicts(comparisons))), style="bold")])
    return 0
