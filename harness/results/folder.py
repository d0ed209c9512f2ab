"""The run folder: what is in it, and who may write to it."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from ..errors import UserError, format_list
from ..files import to_json_types, write_json
from ..locks import try_lock
from ..schema import Record, Results
from .journal import load_records, read_journal, write_records
from .versioned_json import read_versioned_json

FORMAT_VERSION = 1
"""Of the whole folder: results.json, run.json, the records and the examples."""
SUBFOLDERS = ("checkpoints", "examples", "journal", "logs", "predictions")
_OUTPUTS = ("config.yaml", "records.jsonl", "report.html", "submission.zip", *SUBFOLDERS)
"""All that a run may write, apart from run.json and results.json."""
_MAX_QUOTED_LENGTH = 32
_OTHER_OUTCOMES = {
    "audit.json": "an audit, which has no scores and no plots. Its findings are in audit.html",
    "distribution.json": "a distribution check, which has no run's scores and no plots. Its tables are in report.html",
}
"""What a folder with one of these files is, in place of a run."""


def describe_changes(before: Any, after: Any, key: str = "") -> list[str]:
    """List the dotted keys at which two pieces of plain data differ, with both values where they are short."""
    if isinstance(before, dict) and isinstance(after, dict):
        changes = []
        for name in {**before, **after}:
            changes += describe_changes(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
        return changes
    if before == after:
        return []
    old_text, new_text = (json.dumps(value, ensure_ascii=False) for value in (before, after))
    if max(len(old_text), len(new_text)) > _MAX_QUOTED_LENGTH:
        return [key]
    return [f"{key} ({old_text} against {new_text})"]


@dataclass(frozen=True)
class RunFolder:
    path: Path
    records_in_memory: list[Record] = field(default_factory=list, init=False, compare=False, repr=False)
    """An evaluation leaves here what it wrote to records.jsonl, so that its report need not parse that again."""

    @property
    def results_file(self) -> Path:
        return self.path / "results.json"

    @property
    def records_file(self) -> Path:
        return self.path / "records.jsonl"

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    @property
    def examples(self) -> Path:
        return self.path / "examples"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def _identity_file(self) -> Path:
        return self.path / "run.json"

    @property
    def finished(self) -> bool:
        """results.json is written last, and only from a whole split."""
        return self.results_file.is_file()

    @property
    def has_work(self) -> bool:
        """Whether there are results, journalled records or checkpoints."""
        journalled = any(file.stat().st_size for file in self.journal.glob("*.jsonl"))
        return self.finished or journalled or any(self.checkpoints.glob("*.ckpt"))

    def refuse_if_taken(self, resume: bool, training: bool = False) -> None:
        """Raise if a run here would overwrite anything, or could not go on with the work that is here."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"output_dir={self.path} is a file. Choose a folder.")
        started = self._identity_file.is_file()
        if self.finished and not (resume and started):
            raise UserError(f"{self.path} holds a finished run, which is never overwritten. Choose another output_dir.")
        if self.has_work and started:
            holds_training = "training" in read_versioned_json(self._identity_file, FORMAT_VERSION)
            if holds_training != training:
                kind = "a training run" if holds_training else "an evaluation"
                raise UserError(
                    f"{self.path} holds {kind}, which this command cannot resume. Choose another output_dir."
                )
            if not resume:
                raise UserError(
                    f"{self.path} holds an unfinished run. Add resume=true to continue, or choose another output_dir."
                )
        if not started:
            taken = [name for name in _OUTPUTS if (self.path / name).exists()]
            if taken:
                raise UserError(
                    f"{self.path} has its own {format_list(taken)}, which a run would replace. "
                    "Choose another output_dir."
                )

    @contextmanager
    def claim(self, resume: bool, training: bool = False) -> Iterator[None]:
        """Lock the folder for one run."""
        self.refuse_if_taken(resume, training)
        with try_lock(self.path / ".lock") as held:
            if not held:
                raise UserError(f"Another run is writing to {self.path}. Wait for it, or choose another output_dir.")
            self.refuse_if_taken(resume, training)
            yield

    def bind(self, stage: str, identity: Mapping[str, Any], watched: Mapping[str, Any] | None = None) -> list[str]:
        """Store a stage's settings in run.json, or refuse if the work in the folder had another `identity`.

        A change in `watched` is allowed, and its keys are returned. Work that an earlier release began is judged by
        the entries that it stored.
        """
        if (self.path / "distribution.json").is_file():
            raise UserError(
                f"{self.path} holds a finished check, which is never overwritten. Choose another output_dir."
            )
        stored: dict[str, Any] = {"format_version": FORMAT_VERSION}
        if self.has_work:
            stored = read_versioned_json(self._identity_file, FORMAT_VERSION)
        current = to_json_types({**identity, **(watched or {})})
        if stage not in stored:
            write_json(self._identity_file, {**stored, stage: current})
            return []
        before = stored[stage]
        changes = []
        for key in identity:
            if key in before:
                changes += describe_changes(before[key], current[key], key)
        if changes:
            raise UserError(
                f"Cannot resume {self.path}, because this changed since it began: {format_list(changes)}. Restore it, "
                "or start again in another output_dir."
            )
        return [key for key in watched or {} if key in before and before[key] != current[key]]

    def stored_records(self) -> dict[str, Record]:
        """The records that earlier attempts finished, by sample id."""
        if self.finished:
            return {record["id"]: record for record in self.records()}
        return read_journal(self.journal)

    def finish(self, records: Sequence[Record], results: Results) -> None:
        write_records(self.records_file, records)
        write_json(self.results_file, results)
        shutil.rmtree(self.journal, ignore_errors=True)

    def results(self) -> Results:
        if not self.finished:
            # From Python 3.14 on, `is_file` hides a missing permission.
            with suppress(FileNotFoundError, NotADirectoryError):
                self.results_file.stat()
            for file, outcome in _OTHER_OUTCOMES.items():
                if (self.path / file).is_file():
                    raise UserError(f"{self.path} is {outcome} and {file}.")
            started = self._identity_file.is_file()
            advice = "Finish it with resume=true." if started else "Give the output_dir of a run."
            raise UserError(f"{self.path} has no results.json, so it is not a finished run. {advice}")
        return cast(Results, read_versioned_json(self.results_file, FORMAT_VERSION))

    def records(self) -> list[Record]:
        expected = self.results()["num_samples"]
        records = list(self.records_in_memory) or load_records(self.records_file)
        if len(records) != expected:
            raise UserError(
                f"{self.records_file} has {len(records):,} of the run's {expected:,} records. Copy it again."
            )
        return records
