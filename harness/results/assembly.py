"""Putting results.json together."""

from collections.abc import Sequence
from typing import cast

from ..files import digest
from ..schema import Provenance, Record, Results, RunFacts, RunProtocol, RunWarning, ScoreResults
from .folder import FORMAT_VERSION


def joint_digest(records: Sequence[Record], kind: str) -> str | None:
    """One digest for the samples' `truth`, `image` or `prediction`; None if they have none."""
    if not all(kind in record["digests"] for record in records):
        return None
    ids_and_digests = []
    for record in records:
        ids_and_digests += [record["id"], record["digests"][kind]]
    return digest(*ids_and_digests)


def assemble_results(
    records: Sequence[Record],
    scores: ScoreResults,
    protocol: RunProtocol,
    provenance: Provenance,
    warnings: Sequence[RunWarning],
    facts: RunFacts,
) -> Results:
    results = {
        "format_version": FORMAT_VERSION,
        "num_samples": len(records),
        **scores,
        **facts,
        "protocol": protocol,
        "provenance": {**provenance, "ground_truth_hash": joint_digest(records, "truth")},
        "warnings": [warning.text for warning in warnings],
        "warning_codes": [warning.code for warning in warnings],
    }
    return cast(Results, results)


def facts_of(results: Results) -> RunFacts:
    """The keys of the results that stay when the records are scored again."""
    return cast(RunFacts, {key: value for key, value in results.items() if key in RunFacts.__annotations__})
