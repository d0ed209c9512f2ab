"""An export of any folder: runs, a sweep, a study or a prediction."""

from collections.abc import Sequence
from pathlib import Path

from ..analysis.export.figures import named_plots
from ..analysis.export.files import Export, prepare_exports
from ..analysis.export.options import ExportOptions
from ..analysis.export.qualitative import Redraw
from ..errors import UserError
from ..log import warn
from ..results.folder import RunFolder
from ..results.run import Run
from .predict.report import prediction_plots
from .predict.schema import is_prediction
from .synthetic.study_plots import gain_plot
from .synthetic.study_schema import is_study, read_study

_WHOLE_SPLIT = (
    "The table has each run's scores on the whole split. Where a model was trained on one domain, the study's own "
    "tables (study.tex) and its plots have those on the other domains alone."
)


def _prediction_export(source: RunFolder, folder: Path, options: ExportOptions) -> Export:
    if options.names or options.asks_for_columns or options.asks_for_images or set(options.only) - {"figures"}:
        raise UserError(
            f"{source.path} is from segharness predict, so it has plots but no scores. Give no option other than "
            "--output-dir."
        )
    if not (figures := named_plots(prediction_plots(source))):
        raise UserError(f"{source.path} has no plot to export: only objects and videos get one. Its tables are CSV.")
    return Export(folder, source.results()["warnings"], figures=figures)


def _add_study(export: Export, source: Path, options: ExportOptions) -> None:
    if options.writes("figures"):
        plots = filter(None, map(gain_plot, read_study(source)["cases"]))
        export.figures = [*named_plots(plots), *export.figures]
    if export.table:
        export.warnings = [*export.warnings, _WHOLE_SPLIT]


def _prepare(given: Sequence[Path | Run], folder: Path, options: ExportOptions, redraw: Redraw) -> list[Export]:
    source = given[0].path if isinstance(given[0], Run) else given[0]
    if len(given) > 1 or source is None:
        return prepare_exports(given, folder, options, redraw)
    if RunFolder(source).finished and is_prediction(RunFolder(source)):
        return [_prediction_export(RunFolder(source), folder, options)]
    exports = prepare_exports(given, folder, options, redraw)
    if is_study(source):
        _add_study(exports[0], source, options)
    return exports


def export_runs(given: Sequence[Path | Run], folder: Path, options: ExportOptions, redraw: Redraw) -> list[Export]:
    """Nothing is written unless all of it can be made."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a folder for the export.")
    exports = _prepare(given, folder, options, redraw)
    for warning in dict.fromkeys(warning for export in exports for warning in export.warnings):
        warn("compared_run", warning)
    for export in exports:
        export.write(options)
    return exports
