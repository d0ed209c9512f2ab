"""The rows of an export. A method is a `Setting`: one run, or several that differ in their seed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import UserError, count, format_list, repeated
from ...log import warn
from ...results.run import Run
from ...scores.slices import Groups, groups_of
from ...scores.statistic import Scoring
from ...tasks.registry import view_of
from ...tasks.scoring import build_scoring, stored_info
from ..comparison import records_in_order, upgraded_run
from ..pairing import refuse_unless_comparable, require_scores, settings_to_compare
from ..settings import Setting, is_sweep


def _settings(given: Sequence[Path | Run]) -> list[list[Setting]]:
    source = given[0]
    if len(given) > 1 or (isinstance(source, Path) and is_sweep(source)):
        return settings_to_compare(given)
    run = source if isinstance(source, Run) else Run.load(source)
    name = run.path.resolve().name if run.path and run.name == str(run.path) else run.name
    return [[Setting(name or "run 1", [run])]]


def _names(sample_sets: Sequence[Sequence[Setting]], names: Sequence[str]) -> list[list[str]]:
    """The user's name for each setting. A sweep's setting has the same on each of its sets of samples."""
    defaults = [[setting.name for setting in settings] for settings in sample_sets]
    if not names:
        # Only a name that the user repeats makes seeds of two runs.
        if twice := [name for set_names in defaults for name in repeated(set_names)]:
            raise UserError(f"Two runs are called {twice[0]}. Give each run once, and tell them apart with --names.")
        return defaults
    listed = defaults[0] if len(defaults) == 1 else list(dict.fromkeys(name for row in defaults for name in row))
    if len(names) != len(listed) or not all(name.strip() for name in names):
        raise UserError(
            f"--names needs {count(len(listed), 'name')}, none of them empty: one each for "
            f"{format_list(listed, 30)}, in this order."
        )
    if len(defaults) == 1:
        return [list(names)]
    return [[names[listed.index(name)] for name in set_names] for set_names in defaults]


def _check_seeds(name: str, runs: Sequence[Run]) -> None:
    if twice := repeated(run.path.resolve() for run in runs if run.path):
        raise UserError(f"{twice[0]} is given twice as {name}, and would count as two seeds. Give it once.")

    def recipe(run: Run) -> tuple[object, ...]:
        protocol = run.results["protocol"]
        return run.results["provenance"].get("model"), protocol.get("inference"), protocol.get("corruption")

    if any(recipe(run) != recipe(runs[0]) for run in runs):
        warn(
            "compared_run", f"The runs named {name} count as seeds of one method, but their model or protocol differs."
        )


def _joined(settings: Sequence[Setting], names: Sequence[str]) -> list[Setting]:
    runs_by_name: dict[str, list[Run]] = {}
    for setting, name in zip(settings, names, strict=True):
        runs_by_name.setdefault(name, []).extend(map(upgraded_run, setting.runs))
    for name in repeated(names):
        _check_seeds(name, runs_by_name[name])
    first, *others = (run for runs in runs_by_name.values() for run in runs)
    require_scores(first)
    for run in others:
        refuse_unless_comparable(first, run)
    return [Setting(name, runs) for name, runs in runs_by_name.items()]


def methods_of(given: Sequence[Path | Run], names: Sequence[str]) -> list[list[Setting]]:
    """The methods on each set of samples. Only a sweep has more than one set."""
    sample_sets = _settings(given)
    return [_joined(*pair) for pair in zip(sample_sets, _names(sample_sets, names), strict=True)]


def shared_groups(methods: Sequence[Setting]) -> Groups:
    """The groups that every run was evaluated with."""
    runs = [run for method in methods for run in method.runs]
    if not view_of(runs[0].results["protocol"]["task"]).pairs_samples:
        raise UserError("These runs have no groups. Leave out --over.")
    found = [groups_of(records_in_order(run, runs[0]), run.results["protocol"].get("group")) for run in runs]
    for run, groups in zip(runs, found, strict=True):
        if groups is None or found[0] is None or groups.units.tolist() != found[0].units.tolist():
            fault = "none" if groups is None else "others"
            raise UserError(
                f"--over groups needs the same groups in every run, and {run.name} has {fault}. "
                "Evaluate all with the same dataset.group or dataset.clip_length."
            )
    assert found[0] is not None
    return found[0]


Scorings = Mapping[str, Sequence[Scoring]]
"""For each method's name, one for each seed."""


def scorings_of(methods: Sequence[Setting]) -> Scorings:
    """Each run's records under its own protocol, as its results.json has them, in the first run's order of images."""
    first = methods[0].runs[0]
    if not view_of(first.results["protocol"]["task"]).pairs_samples:
        return {method.name: [Scoring([]) for _ in method.runs] for method in methods}
    return {
        method.name: [
            build_scoring(records_in_order(run, first), run.results["protocol"], user_info=stored_info(run.results))
            for run in method.runs
        ]
        for method in methods
    }
