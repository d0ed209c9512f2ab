"""Which runs a comparison sets against each other, what it calls them, and whether their records can be paired."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path

from ..errors import UserError, format_list
from ..log import warn
from ..results.run import Run
from ..tasks.registry import view_of
from .settings import Setting, group_seeds, is_sweep, sweep_runs


def _truth_digests(run: Run) -> dict[str, str | None]:
    return {record["id"]: record["digests"].get("truth") for record in run.records}


def _class_names(run: Run) -> list[str]:
    protocol = run.results["protocol"]
    return protocol["labels"]["names"] if "labels" in protocol else []


def require_scores(run: Run) -> None:
    if "predict" in run.results:
        raise UserError(
            f"{run.name} is from segharness predict, and has no scores. Its figures are in its CSV files, and "
            "segharness export writes its plots if it is given alone."
        )
    if run.results["headline"] is None:
        raise UserError(f"{run.name} has no scores, as its split has no labels. Give runs on a labelled split.")


def refuse_unless_paired(baseline: Run, run: Run) -> None:
    """Raise unless the two can be tested against each other."""
    refuse_unless_comparable(baseline, run)
    if not view_of(run.results["protocol"]["task"]).pairs_samples:
        raise UserError(
            f"{run.name} has no per-image scores for a paired test. To put such runs in one table, use segharness "
            "export."
        )


def refuse_unless_comparable(baseline: Run, run: Run) -> None:
    """Raise unless both runs have the same task and, if it pairs them, the same samples, ground truth and classes."""
    both = f"{baseline.name} and {run.name}"
    baseline_task, run_task = baseline.results["protocol"]["task"], run.results["protocol"]["task"]
    require_scores(baseline)
    require_scores(run)
    if baseline_task != run_task:
        raise UserError(f"{both} are of different tasks, {baseline_task} and {run_task}. Compare runs of one task.")
    view = view_of(run_task)
    view.check_comparable(baseline, run)
    if not view.pairs_samples:
        return

    baseline_truths, run_truths = _truth_digests(baseline), _truth_digests(run)
    if unpaired := sorted(baseline_truths.keys() ^ run_truths.keys()):
        raise UserError(
            f"{both} scored different samples ({len(baseline_truths):,} and {len(run_truths):,}; only one has "
            f"{format_list(unpaired, 3)}). Evaluate both on the same split, with the same dataset.limit and "
            "dataset.window."
        )
    if changed := [sample_id for sample_id, digest in baseline_truths.items() if digest != run_truths[sample_id]]:
        raise UserError(
            f"{both} have different ground truth for {format_list(changed, 3)}. "
            "Evaluate both on the same labels, with the same dataset.classes and dataset.ignore."
        )
    baseline_classes, run_classes = _class_names(baseline), _class_names(run)
    if baseline_classes != run_classes:
        raise UserError(
            f"{both} have different classes in their ground truth: {format_list(baseline_classes)} against "
            f"{format_list(run_classes)}. Evaluate both with the same dataset.classes."
        )


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest trailing components that tell the paths apart."""
    split_paths = [path.absolute().parts for path in paths]
    depth = 1
    while len({parts[-depth:] for parts in split_paths}) < len(set(split_paths)):
        depth += 1
    return [str(Path(*parts[-depth:])) for parts in split_paths]


def _settings_per_sample_set(sweep: Path) -> list[list[Setting]]:
    """A list of settings for each set of samples that the sweep was scored on."""
    runs_by_truth: dict[str | None, list[tuple[Mapping[str, str], Run]]] = {}
    for overrides, run in sweep_runs(sweep):
        runs = runs_by_truth.setdefault(run.results["provenance"]["ground_truth_hash"], [])
        # A job that names its own dataset in `eval_datasets` is still one seed.
        if all(overrides != earlier_overrides for earlier_overrides, _ in runs):
            runs.append((overrides, run))
    return [group_seeds(runs) for runs in runs_by_truth.values()]


def _settings_on_same_samples(sweep: Path, reference: Run | None) -> list[Setting]:
    """A sweep's settings on the samples of `reference`, or else on the first set that it was scored on."""
    sample_sets = _settings_per_sample_set(sweep)
    chosen = sample_sets[0]
    if reference is not None:
        for settings in sample_sets:
            if _truth_digests(settings[0].runs[0]) == _truth_digests(reference):
                chosen = settings
                break
    if len(sample_sets) > 1:
        protocol = chosen[0].runs[0].results["protocol"]
        warn(
            "several_sets",
            f"{sweep} was scored on {len(sample_sets)} sets of samples. Only its runs on {protocol['dataset']}, "
            f"{protocol['split']} split, are compared.",
        )
    return chosen


def _path_of(source: Path | Run) -> Path:
    if isinstance(source, Run):
        return source.path or Path()
    return source


def settings_to_compare(given: Sequence[Path | Run]) -> list[list[Setting]]:
    """The settings of each comparison, the baseline first. `given` are runs, their folders, or sweeps' folders."""
    if len(given) == 1 and isinstance(given[0], Path) and is_sweep(given[0]):
        return _settings_per_sample_set(given[0])
    # From here on, a path is a sweep.
    sources = [source if isinstance(source, Run) or is_sweep(source) else Run.load(source) for source in given]
    if len(given) < 2:
        raise UserError("A comparison needs two runs, or a sweep's folder. The first run is the baseline.")
    short_names = _short_names([_path_of(source) for source in sources])
    reference = next((source for source in sources if isinstance(source, Run)), None)
    settings: list[Setting] = []
    for number, (short_name, source) in enumerate(zip(short_names, sources, strict=True), start=1):
        if isinstance(source, Run):
            run = copy(source)
            run.name = source.name or f"run {number}"
            is_named_by_path = run.name == str(run.path)
            settings.append(Setting(short_name if is_named_by_path else run.name, [run]))
            continue
        sweep_settings = _settings_on_same_samples(source, reference)
        for setting in sweep_settings:
            name = f"{short_name} {setting.name}" if len(sweep_settings) > 1 else short_name
            settings.append(Setting(name, setting.runs))
        if reference is None:
            reference = settings[0].runs[0]
    return [settings]
