"""The table of methods, with its caption."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...errors import count, format_list
from ...render.table import Cell, Score, Table
from ...scores.slices import Groups
from ...tasks.registry import view_of
from ...tasks.tables import FEW_IMAGES_NOTE
from ..cost_tables import cost_note
from ..settings import Setting
from .columns import Column
from .methods import Scorings
from .ranking import Ranker, Ranking, spread_of

CLOSE_MARK = "≈"


def _score(method: Setting, column: Column) -> Score:
    """A lone run's score with its interval, or the mean and standard deviation over seeds."""
    if column.cost:
        return replace(column.cost.cell(method.costs), info=column.info)
    if len(method.runs) == 1:
        return replace(column.read(method.runs[0].results), info=column.info)
    spread = spread_of(method, column)
    return Score(spread.mean, info=column.info, sd=spread.sd)


def protocol_text(methods: Sequence[Setting]) -> str:
    """What the methods' protocols share, and then what is particular to each."""
    names_by_phrase: dict[str, list[str]] = {}
    for method in methods:
        for run in method.runs:
            sentence = view_of(run.results["protocol"]["task"]).protocol_sentence(run.results)
            for phrase in sentence.removesuffix(".").split("; "):
                names = names_by_phrase.setdefault(phrase, [])
                if method.name not in names:
                    names.append(method.name)
    phrases_by_names: dict[tuple[str, ...], list[str]] = {}
    for phrase, names in names_by_phrase.items():
        phrases_by_names.setdefault(tuple(names), []).append(phrase)
    shared = phrases_by_names.pop(tuple(method.name for method in methods), [])
    sentences = [f"For {format_list(names, 99)}: {'; '.join(phrases)}" for names, phrases in phrases_by_names.items()]
    return ". ".join(filter(None, ["; ".join(shared), *sentences]))


@dataclass(frozen=True)
class MethodTable:
    methods: Sequence[Setting]
    columns: Sequence[Column]
    rankings: Sequence[Ranking]
    groups: Groups | None
    """Set if the intervals are over groups."""

    @classmethod
    def of(
        cls, methods: Sequence[Setting], scorings: Scorings, columns: Sequence[Column], groups: Groups | None
    ) -> "MethodTable":
        ranker = Ranker(methods, scorings, columns, groups)
        return cls(methods, columns, [Ranking() if column.cost else ranker.rank(column) for column in columns], groups)

    @property
    def _over(self) -> str:
        return "images" if self.groups is None else count(len(self.groups.names), self.groups.kind)

    def _cells(self, method: Setting, uncertainty: str) -> Iterator[Score]:
        for column, ranking in zip(self.columns, self.rankings, strict=True):
            score = _score(method, column)
            if uncertainty == "none":
                score = replace(score, sd=None, low=None, high=None)
            elif uncertainty == "auto" and column.class_name is not None:
                score = replace(score, low=None, high=None)
            yield replace(
                score, bold=method.name in ranking.best, mark=CLOSE_MARK if method.name in ranking.close else ""
            )

    def _subject(self) -> str:
        labels = [column.info.label for column in self.columns if column.class_name is None and not column.cost]
        reads_as_list = len(labels) == 1 or (len(labels) <= 3 and not any("," in label for label in labels))
        subjects = labels if reads_as_list else ["Scores"]
        subjects += {f"{column.info.label} of each class" for column in self.columns if column.class_name is not None}
        if not subjects:
            return "Cost"
        subject = " and ".join(filter(None, [", ".join(subjects[:-1]), subjects[-1]]))
        if any(column.info.is_percent for column in self.columns):
            subject += " (%)"
        # A label such as mIoU keeps its case.
        if subject.split()[0].islower():
            subject = subject[0].upper() + subject[1:]
        return f"{subject}, and cost," if self._has_cost else subject

    @property
    def _has_cost(self) -> bool:
        return any(column.cost for column in self.columns)

    def _notes(self, scores: Sequence[Score]) -> Iterator[str]:
        seeds = {len(method.runs) for method in self.methods}
        if max(seeds) > 1:
            with_sd = " ± standard deviation" if any(score.uncertainty.startswith("±") for score in scores) else ""
            yield f"Mean{with_sd} over {max(seeds) if len(seeds) == 1 else 'the'} seeds."
        if any(score.has_interval for score in scores):
            yield f"Brackets are 95% confidence intervals over {self._over}."
        if any(score.bold for score in scores):
            yield f"The best in each column{' of scores' if self._has_cost else ''} is bold."
            yield from self._tie_notes(scores)
            yield from self._test_notes()
        if any(column.class_name not in (None, column.heading) for column in self.columns):
            yield FEW_IMAGES_NOTE
        if self._has_cost:
            yield cost_note([(method.name, cost) for method in self.methods for cost in method.costs])
        if any(score.number == "-" for score in scores):
            yield "A dash is a score that is undefined or was not measured."

    def _tie_notes(self, scores: Sequence[Score]) -> Iterator[str]:
        """For columns that would seem to break the rule of bold. `scores` runs row by row."""
        width = len(self.columns)
        columns = [scores[index::width] for index, column in enumerate(self.columns) if not column.cost]
        best_numbers = [{score.number for score in column if score.bold} for column in columns]
        pairs = zip(columns, best_numbers, strict=True)
        if any(not score.bold and score.number in best for column, best in pairs for score in column):
            yield "It is chosen before rounding."
        if not all(best_numbers):
            yield "A column has no best unless two of its scores differ."

    def _test_notes(self) -> Iterator[str]:
        pairs = zip(self.columns, self.rankings, strict=True)
        untested = [column.heading for column, ranking in pairs if ranking.untested]
        if any(ranking.close or (ranking.best and not ranking.untested) for ranking in self.rankings):
            over_groups = "" if self.groups is None else f" or over {self._over}"
            with_seeds = sum(len(method.runs) > 1 for method in self.methods)
            over_seeds = ", or by Welch's interval over seeds" if with_seeds > 1 else ""
            yield (
                f"{CLOSE_MARK} marks a score that is not significantly different from the best at the 5% level, by a "
                "paired permutation test (Holm's correction within the column) or paired interval over "
                f"images{over_groups}{over_seeds}."
            )
            if 0 < with_seeds < len(self.methods):
                yield "Against a method with one seed, the test leaves out the variation over seeds."
        if untested:
            yield f"There is no test for {format_list(untested, 10)}."

    def for_reading(self, uncertainty: str) -> Table:
        """For LaTeX and Markdown."""
        scores = [list(self._cells(method, uncertainty)) for method in self.methods]
        header = ["method", *(column.heading for column in self.columns)]
        rows: list[list[Cell]] = [[method.name, *cells] for method, cells in zip(self.methods, scores, strict=True)]
        if len({len(method.runs) for method in self.methods}) > 1:
            header.insert(1, "seeds")
            for row, method in zip(rows, self.methods, strict=True):
                row.insert(1, len(method.runs))
        notes = " ".join(self._notes([score for cells in scores for score in cells]))
        return Table(header, rows, f"{self._subject()} on {protocol_text(self.methods)}", notes)

    def for_csv(self) -> Table:
        """Each column's number comes first, and then what else is known of each, so that the left part is the table."""
        names = [column.key if column.class_name is None else column.class_name for column in self.columns]
        # A class may be called like a score.
        names = [
            f"{name} {column.key}" if column.class_name is not None and names.count(name) > 1 else name
            for name, column in zip(names, self.columns, strict=True)
        ]
        details = [f"{name} {detail}" for name in names for detail in ("sd", "low", "high", "rank")]
        rows = []
        for method in self.methods:
            scores = list(self._cells(method, "all"))
            # A cost is in the unit of results.json, as a score is.
            values = [
                column.cost.stored(method.costs) if column.cost else score.value
                for column, score in zip(self.columns, scores, strict=True)
            ]
            row: list[Cell] = [method.name, *values, len(method.runs)]
            for score in scores:
                row += [score.sd, score.low, score.high, "best" if score.bold else "close" if score.mark else ""]
            rows.append(row)
        return Table(["method", *names, "seeds", *details], rows)
