"""An export's files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import plural
from ...files import write_text
from ...garbage_collection import collector_paused
from ...log import warn
from ...render.figure_files import COLUMN_WIDTH, FORMATS, file_stem, print_style, save_drawing, save_figure, spans_page
from ...render.latex import FigureFile, figures_to_latex, table_to_latex
from ...render.panels import panel_figure
from ...render.table import to_csv, to_markdown
from ...results.run import Run
from ..comparison import run_warnings
from ..settings import Setting
from .columns import columns_of
from .figures import NamedFigure, figures_of, unused_stem
from .methods import methods_of, scorings_of, shared_groups
from .options import ExportOptions
from .qualitative import Qualitative, Redraw, qualitative_of
from .table import MethodTable


@dataclass
class Export:
    """What is written for the methods on one set of samples."""

    folder: Path
    warnings: Sequence[str]
    table: MethodTable | None = None
    figures: Sequence[NamedFigure] = ()
    qualitative: Qualitative | None = None
    files: list[Path] = field(default_factory=list)

    def _label(self, kind: str, *names: str) -> str:
        """It has the folder's name, so that a paper can hold several exports."""
        return f"{kind}:{'-'.join([file_stem(self.folder.resolve().name) or 'export', *names])}"

    def _write_text(self, name: str, text: str) -> None:
        write_text(self.folder / name, text)
        self.files.append(self.folder / name)

    def _add_figure_files(self, stem: str, has_all_characters: bool) -> None:
        self.files += [self.folder / f"{stem}.{extension}" for extension in FORMATS]
        if not has_all_characters:
            warn("missing_glyphs", f"The font of {stem}.pdf and .png lacks characters of a name. Its SVG has them.")

    def _write_table(self, table: MethodTable, uncertainty: str) -> None:
        shown = table.for_reading(uncertainty)
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        self._write_text("table.tex", table_to_latex(shown, self._label("tab"), warnings))
        caption = f"{shown.title}. {shown.note}".strip()
        self._write_text("table.md", to_markdown([replace(shown, title="", note=caption), *warnings]))
        self._write_text("table.csv", to_csv(table.for_csv()))

    def _write_figures(self) -> None:
        listed = []
        for figure in self.figures:
            stem = f"figures/{figure.stem}"
            self._add_figure_files(stem, save_drawing(figure.drawing, self.folder / stem))
            label = self._label("fig", figure.stem)
            listed.append(FigureFile(f"{stem}.pdf", figure.caption, label, spans_page(figure.drawing)))
        self._write_text("figures.tex", figures_to_latex(listed))

    def _write_qualitative(self, qualitative: Qualitative) -> None:
        with print_style():
            figure = panel_figure(qualitative.rows)
            self._add_figure_files("qualitative", save_figure(figure, self.folder / "qualitative"))
        is_wide = figure.get_figwidth() > COLUMN_WIDTH
        listed = FigureFile("qualitative.pdf", qualitative.caption, self._label("fig", "qualitative"), is_wide)
        self._write_text("qualitative.tex", figures_to_latex([listed]))

    def write(self, options: ExportOptions) -> None:
        if self.table:
            self._write_table(self.table, options.uncertainty)
        if self.figures:
            self._write_figures()
        elif "figures" in options.only:
            warn("not_written", "There are no figures, as the reports of these runs have no plot.")
        if self.qualitative:
            self._write_qualitative(self.qualitative)
        elif options.writes("qualitative") and (self.folder / "qualitative.pdf").exists():
            warn(
                "not_written", f"{self.folder / 'qualitative.pdf'} is from an earlier export, and may show other runs."
            )


def _unused_groups(runs: Sequence[Run]) -> list[str]:
    """A run with groups does not itself warn that its images are alike."""
    groups = next((run.results["groups"] for run in runs if "groups" in run.results), None)
    if groups is None or groups["count"] < 2:
        return []
    return [
        f"The table's intervals and marks are over images, and so hold only for these {plural(groups['kind'])}. "
        "For a claim about others, export with --over groups."
    ]


def _prepare(folder: Path, methods: Sequence[Setting], options: ExportOptions, redraw: Redraw) -> Export:
    runs = [run for method in methods for run in method.runs]
    columns = columns_of([run.results for run in runs], options)
    with collector_paused():
        scorings = scorings_of(methods)
    export = Export(folder, list(run_warnings(runs)))
    if options.writes("qualitative"):
        export.qualitative = qualitative_of(methods, scorings, options, redraw)
    if options.writes("table"):
        groups = shared_groups(methods) if options.over == "groups" else None
        export.table = MethodTable.of(methods, scorings, columns, groups)
        if groups is None:
            export.warnings = [*export.warnings, *_unused_groups(runs)]
    if options.writes("figures"):
        metric = next((key for key in options.scores if key in runs[0].metrics), str(runs[0].results["headline"]))
        export.figures = list(figures_of(methods, scorings, metric))
    return export


def prepare_exports(given: Sequence[Path | Run], folder: Path, options: ExportOptions, redraw: Redraw) -> list[Export]:
    """A sweep's further sets of samples each get a subfolder. Nothing is written yet."""
    exports: list[Export] = []
    subfolders = {"figures"}
    for methods in methods_of(given, options.names):
        protocol = methods[0].runs[0].results["protocol"]
        subfolder = unused_stem(file_stem(f"{protocol['dataset']} {protocol['split']}"), subfolders) if exports else ""
        exports.append(_prepare(folder / subfolder, methods, options, redraw))
    return exports
