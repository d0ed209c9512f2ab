"""`segharness export`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from ..analysis.export.files import Export
from ..analysis.export.options import CHOICES, DEFAULT_COUNT, PARTS, UNCERTAINTIES, UNITS, ExportOptions
from ..errors import UserError, count
from ..files import as_path
from ..render.terminal import show
from ..results.examples import Example
from ..results.run import Run
from ..workflows.export import export_runs
from .arguments import Parser
from .help import Help

_DATASET = "dataset."

HELP = Help(
    "export",
    "Write a paper's table (LaTeX, Markdown, CSV) and figures from runs on the same samples, or a sweep.",
    (
        "runs/unet runs/mine --names U-Net Ours --output-dir paper",
        "runs/grid --classes all --only table --output-dir paper",
    ),
)


def _parser() -> Parser:
    parser = Parser(HELP, "RUN... --output-dir DIR [OPTIONS]")
    parser.add_argument("runs", metavar="RUN", nargs="+", type=as_path, help="runs or sweeps, in the table's order")
    parser.add_argument("--output-dir", metavar="DIR", type=as_path, required=True, help="where the files go")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--names", metavar="NAME", help="one for each row; runs of one name are seeds", **several)
    parser.add_argument("--only", choices=PARTS, metavar="PART", help=f"any of: {', '.join(PARTS)}", **several)
    table = parser.add_argument_group("the table")
    table.add_argument("--scores", metavar="KEY", help="the columns of overall scores, such as miou or ap", **several)
    table.add_argument("--classes", metavar="NAME", help="the columns of classes, or all", **several)
    table.add_argument("--class-score", metavar="KEY", help="what a class's column holds, such as dice or ap")
    table.add_argument(
        "--uncertainty",
        choices=UNCERTAINTIES,
        metavar="WHICH",
        default="auto",
        help="all, none, or auto: none for classes",
    )
    table.add_argument("--over", choices=UNITS, default="images", help="what the intervals and the marks are over")
    figure = parser.add_argument_group("the qualitative figure")
    figure.add_argument("--images", metavar="ID", help="show these images", **several)
    figure.add_argument("--choose", choices=CHOICES, help="where the methods differ most (default), or a random draw")
    figure.add_argument("--count", metavar="N", type=int, help=f"how many images to choose (default {DEFAULT_COUNT})")
    figure.add_argument("--seed", metavar="N", type=int, help="of the random draw (default 0)")
    figure.add_argument(
        "--dataset", metavar="K=V", help="changes to the runs' dataset.* keys, such as root=DIR", **several
    )
    return parser


def _dataset_changes(words: Sequence[str]) -> dict[str, Any]:
    if not words:
        return {}
    from .config.overrides import given_values, split_arguments

    if malformed := [word for word in words if "=" not in word]:
        raise UserError(f"--dataset takes KEY=VALUE, such as root=DIR, and not {malformed[0]}.")
    values = given_values(split_arguments([_DATASET + word.removeprefix(_DATASET) for word in words])[1])
    return {key.removeprefix(_DATASET): value for key, value in values.items()}


def _redraw(changes: Mapping[str, Any], run: Run, ids: Sequence[str], folder: Path) -> list[Example]:
    assert run.path is not None
    try:
        # Imported here, so that tables and plots need no torch.
        from ..workflows.saved_examples import examples_from_predictions
        from .config.stored_dataset import stored_dataset
    except ImportError as error:
        raise UserError(f"Reading predictions/ and the dataset needs {error.name}, which is not installed.") from error
    if any(key.endswith("_target_") for key in changes):
        sys.path.append(str(Path.cwd()))
    try:
        return examples_from_predictions(stored_dataset(run.path, changes), run, ids, folder)
    except UserError as error:
        raise UserError(
            f"The dataset and the files that save_predictions=true wrote cannot be read for {run.name}: {error} "
            "Here, a dataset's keys follow --dataset, as in --dataset root=DIR."
        ) from error


def _summary(export: Export) -> str:
    lines = []
    if export.table:
        lines.append(f"Table: {export.folder / 'table.tex'}, .md and .csv")
    if export.figures:
        figures = count(len(export.figures), "figure")
        lines.append(f"Figures: {export.folder / 'figures'}, {figures} as PDF, SVG and PNG; captions in figures.tex")
    if export.qualitative:
        lines.append(f"Qualitative figure: {export.folder / 'qualitative.pdf'}, .svg, .png and .tex")
        lines.append(export.qualitative.caption)
    return "\n".join(lines)


def run(arguments: Sequence[str]) -> int:
    if (given := _parser().read(arguments)) is None:
        return 0
    options = ExportOptions(**{field.name: getattr(given, field.name) for field in fields(ExportOptions)})
    if given.dataset and not options.writes("qualitative"):
        raise UserError("--dataset is for the qualitative figure. Add qualitative to --only.")
    redraw = partial(_redraw, _dataset_changes(given.dataset))
    show(map(_summary, export_runs(given.runs, given.output_dir, options, redraw)))
    return 0
