"""The distribution check's verdict: which shifts are intended and which are not, in each domain."""

from collections.abc import Iterator, Sequence

from ...errors import count, format_list
from ...labels import LabelSpace
from .distribution_schema import DistributionAnalysis, DuplicateSearch, FailedCheck, SetComparison
from .duplicates import find_duplicates
from .shifts import SurveyedSets, compare_sets
from .survey_record import SurveyRecord


def _intended_shift(comparison: SetComparison) -> str:
    """Say how much more often training sees each tail class."""
    phrases = []
    for name, shares in comparison["labels"]["per_class"].items():
        if shares["group"] != "tail" or not shares["mixed"]:
            continue
        if shares["real"]:
            phrases.append(f"{name} {shares['times_seen']:.2f} times as often")
        else:
            phrases.append(f"{name} for the first time")
    if not phrases:
        return "the training mix holds no tail class."
    return f"after mixing, training sees {format_list(phrases, 6)}."


def _unintended_shifts(comparison: SetComparison) -> Iterator[tuple[str, str]]:
    """The name of each check that failed, with a sentence."""
    colour, outlines, agreement = comparison["colour"], comparison["outlines"], comparison["agreement"]
    if comparison["images"]["differs"]:
        text = (
            "the synthetic images differ from the real ones in feature space, by more than their class shares explain."
        )
        yield "features", text
    if colour["differs"]:
        large = {name: gap for name, gap in colour["measures"].items() if gap["large"]}
        gaps = [f"{name} {gap['synthetic']:.1f} against {gap['real']:.1f}" for name, gap in large.items()]
        yield "colour", f"the synthetic images differ in colour or texture: {format_list(gaps)}."
    if outlines["differs"]:
        values = f"{outlines['synthetic']:.2f} against {outlines['real']:.2f}; 1 is chance"
        yield "outlines", f"the masks' outlines follow their images less well than real ones do ({values})."
    if agreement and agreement["differs"]:
        synthetic_miou, real_miou = agreement["miou"]["synthetic"], agreement["miou"]["real"]
        assert synthetic_miou is not None
        assert real_miou is not None
        values = f"mIoU {100 * synthetic_miou:.1f} against {100 * real_miou:.1f}"
        yield "agreement", f"the judge agrees less with the synthetic masks than with real ones ({values})."


def _duplicate_findings(search: DuplicateSearch) -> Iterator[FailedCheck]:
    for split in search["searched"]:
        pairs = [f"{pair['id']} is {pair['of']}" for pair in search["pairs"] if pair["split"] == split]
        if pairs:
            harm = (
                "They add nothing new."
                if split == "train"
                else "Training on them inflates that split's score (data leakage)."
            )
            images = count(len(pairs), "synthetic image")
            text = f"{images} copied from the {split} split: {format_list(pairs, 3)}. {harm}"
            yield {"check": "copies", "domain": None, "text": text}


def _sentence(domain: str | None, text: str) -> str:
    return f"{domain.title()}: {text}" if domain else text[0].upper() + text[1:]


def _compare_domains(sets: SurveyedSets, overall: SetComparison, labels: LabelSpace) -> dict[str, SetComparison]:
    """Compare within each domain that has both synthetic and real images."""
    in_both = {record["domain"] for record in sets.synthetic} & {record["domain"] for record in sets.real}
    by_domain = {}
    for domain in sorted(domain for domain in in_both if domain is not None):
        subsets = sets.of_domain(domain)
        by_domain[domain] = overall if subsets.sizes == sets.sizes else compare_sets(subsets, labels)
    return by_domain


def check_distribution(
    sets: SurveyedSets, searched: Sequence[SurveyRecord], labels: LabelSpace, threshold: float
) -> DistributionAnalysis:
    """Run every check. If each synthetic pair is of a domain with real images, the verdict is by domain alone."""
    overall = compare_sets(sets, labels)
    by_domain = _compare_domains(sets, overall, labels)
    domains: list[tuple[str | None, SetComparison]] = list(by_domain.items())
    overall_and_domains = [(None, overall), *domains]
    pairs_in_domains = sum(comparison["num_synthetic"] for comparison in by_domain.values())
    judged = domains if pairs_in_domains == len(sets.synthetic) else overall_and_domains
    described = overall_and_domains if len(domains) > 1 else judged

    findings: list[FailedCheck] = []
    for domain, comparison in judged:
        for check, text in _unintended_shifts(comparison):
            findings.append({"check": check, "domain": domain, "text": _sentence(domain, text)})
    duplicates = find_duplicates(sets.synthetic, searched, threshold)
    findings += _duplicate_findings(duplicates)

    untested = [domain or "all" for domain, comparison in judged if comparison["images"]["differs"] is None]
    if findings:
        passed = False
    elif untested:
        passed = None
    else:
        passed = True
    return {
        "passed": passed,
        "too_few_to_test": untested,
        "intended": [_sentence(domain, _intended_shift(comparison)) for domain, comparison in described],
        "findings": findings,
        "all": overall,
        "domains": by_domain,
        "copies": duplicates,
    }
