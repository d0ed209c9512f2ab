"""`segharness report`."""

from collections.abc import Sequence

from ..analysis.settings import is_sweep
from ..errors import UserError
from ..files import as_path
from ..render.formatting import printable
from ..results.folder import RunFolder
from ..results.robustness_file import is_robustness_run
from .arguments import Parser
from .help import Help

HELP = Help(
    "report",
    "Write RUN/report.html from a run folder of evaluate, train, robustness or predict. It needs no model and no data.",
    ("runs/first", "runs/grid/seed-1"),
)


def run(arguments: Sequence[str]) -> int:
    parser = Parser(HELP, "RUN")
    parser.add_argument("run", metavar="RUN", type=as_path, help="the output_dir of a finished run")
    if (options := parser.read(arguments)) is None:
        return 0
    if is_sweep(options.run):
        raise UserError(f"{options.run} is a sweep. Give one of its runs, or use: segharness compare {options.run}")
    from ..analysis.report import write_report
    from ..analysis.robustness.report import write_robustness_report
    from ..workflows.predict.schema import is_prediction

    folder, write = RunFolder(options.run), write_report
    if is_robustness_run(options.run):
        write = write_robustness_report
    elif is_prediction(folder):
        from ..workflows.predict.report import write_prediction_report

        write = write_prediction_report
    print(printable(f"Report: {write(folder)}"))
    return 0
