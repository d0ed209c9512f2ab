"""An audit: list each split, read each sample once, and gather all that is wrong."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ...data.base import SegmentationData
from ...data.faults import DamagedSplit, NoSuchSplit, collect_faults
from ...data.image_sets import ImageSets
from ...data.sample import Item, Split
from ...data.splits import SPLIT_NAMES, split_name
from ...engine.callbacks import progress_bar
from ...engine.cluster import usable_cores
from ...engine.data_hooks import call_hook
from ...errors import UserError, require_between, require_whole
from ...labels import LabelSpace
from ...log import collect_warnings
from .findings import ERRORS, TITLES, Finding
from .samples import InspectedSample, inspect_sample
from .schema import AuditResults, LabelledSplit, UnlabelledSplit
from .splits import (
    check_classes,
    check_duplicates,
    check_groups,
    check_pairing,
    check_single_class,
    class_shares,
    slice_shares,
)


@dataclass
class Audit:
    data: SegmentationData
    findings: list[Finding] = field(default_factory=list)
    listed: dict[str, Split] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """The splits that this copy of the dataset lacks, each with the reason."""
    samples: dict[str, list[InspectedSample]] = field(default_factory=dict)
    labels: LabelSpace | None = None

    @property
    def partial(self) -> bool:
        return any(split.partial for split in self.listed.values())

    def describe(self) -> AuditResults:
        """The content of audit.json."""
        order = list(TITLES)
        findings = sorted(dict.fromkeys(self.findings), key=lambda finding: order.index(finding.kind))
        errors = sum(finding.kind in ERRORS for finding in findings)
        return {
            "dataset": self.data.name,
            "task": self.data.task,
            "amount_unit": self.data.amount_unit,
            "partial": self.partial,
            "errors": errors,
            "warnings": len(findings) - errors,
            "findings": [finding.describe() for finding in findings],
            "labels": self.labels.describe() if self.labels else None,
            "splits": {name: self._describe_split(samples) for name, samples in self.samples.items()},
            "absent_splits": list(self.absent),
        }

    def _describe_split(self, samples: Sequence[InspectedSample]) -> LabelledSplit | UnlabelledSplit:
        if self.labels is None or all(sample.amounts is None for sample in samples):
            return {"num_samples": len(samples)}
        return {**class_shares(samples, self.labels), "slices": slice_shares(samples, self.labels)}


def run_audit(data: SegmentationData, least_similarity: float = 0.8, workers: int | str = "auto") -> Audit:
    require_between("copies.similarity", least_similarity, 0.01, 1)
    if workers == "auto":
        workers = min(usable_cores(), 8)
    require_whole("num_workers", workers, least=0)
    call_hook(data.prepare_data)
    audit = Audit(data)
    with collect_warnings() as warnings:
        with collect_faults() as faults:
            _list_splits(audit)
            _read_labels(audit)
        audit.findings += [Finding(kind, message) for kind, message in faults]
        _inspect_samples(audit, max(int(workers), 1))
    audit.findings += [Finding("notice", warning.text) for warning in warnings]
    if data.has_labels:
        items_by_split = {name: split.items for name, split in audit.listed.items()}
        for name, items in items_by_split.items():
            audit.findings += check_pairing(name, items)
        audit.findings += check_groups(items_by_split, data.group)
    if audit.labels is not None:
        audit.findings += check_classes(audit.samples, audit.labels, audit.partial)
        if data.has_class_masks:
            audit.findings += check_single_class(audit.samples, audit.labels, audit.partial)
    audit.findings += check_duplicates(audit.samples, least_similarity)
    return audit


def _list_splits(audit: Audit) -> None:
    """Fill in the listed and the absent splits. Raises if there is neither a split to read nor a damaged one."""
    data, requested = audit.data, audit.data.options.split
    if isinstance(data, ImageSets):
        audit.listed = data.sides()
        return
    names = [split_name(requested)] if requested else [name for name in SPLIT_NAMES if name in data.own_splits]
    # A dataset with one set of images uses it for both training and scoring, so it is called `all`.
    is_single_set = data.own_splits == {"train"} and not requested
    any_damaged = False
    for name in names or [data.default_split]:
        try:
            # A requested split is what `evaluate` would score. Otherwise nothing is held out.
            split = data.split(name) if requested else _whole_split(data, name)
            data.warn_of_departures(split)
        except NoSuchSplit as error:
            audit.absent[name] = str(error)
        except UserError as error:
            if isinstance(error, DamagedSplit):
                any_damaged = True
            audit.findings.append(Finding("unreadable_split", str(error), name))
        else:
            audit.listed["all" if is_single_set else name] = split
    if not audit.listed and not any_damaged:
        reasons = [finding.message for finding in audit.findings]
        if not reasons:
            reasons = list(audit.absent.values())
        raise UserError("\n".join(dict.fromkeys(reasons)))


def _whole_split(data: SegmentationData, name: str) -> Split:
    items = data.checked_items(name)
    return Split(name, items[: data.options.limit], len(items))


def _read_labels(audit: Audit) -> None:
    """Read the label space. This can fail: COCO's classes come from every split's file, readable or not."""
    try:
        audit.labels = audit.data.scored_labels if audit.data.has_labels else None
    except UserError as error:
        if all(finding.message != str(error) for finding in audit.findings):
            audit.findings.append(Finding("unreadable_labels", str(error)))
        if audit.listed:
            audit.findings.append(Finding("notice", "The classes cannot be read, so only the images were checked."))


def _inspect_samples(audit: Audit, workers: int) -> None:
    """Inspect every listed sample. Threads suffice, since decoding and hashing release the GIL."""

    def inspect(split_and_item: tuple[str, Item]) -> InspectedSample:
        split, item = split_and_item
        return inspect_sample(audit.data, split, item, with_labels=audit.labels is not None)

    queue = [(name, item) for name, split in audit.listed.items() for item in split.items]
    threads = ThreadPoolExecutor(workers)
    try:
        with progress_bar(len(queue), 0, "Auditing", "image", shown=True) as bar:
            for sample in threads.map(inspect, queue):
                audit.samples.setdefault(sample.split, []).append(sample)
                audit.findings += sample.findings
                bar.update()
    finally:
        threads.shutdown(cancel_futures=True)
