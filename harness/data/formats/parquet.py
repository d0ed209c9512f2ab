"""One split of a Hub dataset, or of a local snapshot of one, as rows whose images stay undecoded."""

import fnmatch
import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import UserError, format_list
from ...files import read_bytes
from ...log import warn
from ..downloads import may_download
from ..faults import DamagedSplit, NoSuchSplit
from ..listing import clean_id, walk
from ..splits import SPLIT_NAMES

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Table:
    rows: Any
    """A memory-mapped `datasets.Dataset`."""
    origin: str
    revision: str | None = None

    def column(self, name: str, key: str) -> Any:
        if name not in self.rows.column_names:
            raise UserError(
                f"{self.origin} has no column {name!r}. Set {key} to one of: {format_list(self.rows.column_names, 20)}."
            )
        return self.rows.data.column(name)

    def cells(self, name: str, key: str) -> list["Cell | None"]:
        """The files of an image column. `key` is the override that chooses the column."""
        import pyarrow

        column = self.column(name, key)
        if pyarrow.types.is_struct(column.type) and {"bytes", "path"} <= {field.name for field in column.type}:
            paths = [path for chunk in column.chunks for path in chunk.field("path").to_pylist()]
        elif pyarrow.types.is_binary(column.type) or pyarrow.types.is_large_binary(column.type):
            paths = [None] * len(column)
        else:
            raise UserError(f"The column {name!r} of {self.origin} holds {column.type}, not images. Set {key}.")
        present = column.is_valid().to_pylist()
        return [
            Cell(self, name, row, PurePosixPath(clean_id(path or "")).name) if present[row] else None
            for row, path in enumerate(paths)
        ]


@dataclass(frozen=True)
class Cell:
    """One image or mask in a table, as a `Source`."""

    table: Table
    column: str
    row: int
    name: str

    def read(self) -> bytes:
        value = self.table.rows.data.column(self.column)[self.row].as_py()
        if isinstance(value, bytes):
            return value
        return value["bytes"] if value["bytes"] is not None else read_bytes(Path(value["path"] or ""))

    def __str__(self) -> str:
        return f"{self.name or 'The file'} ({self.table.origin}, row {self.row}, column {self.column})"


@contextmanager
def _explained_read_errors(origin: object, error_type: type[UserError] = UserError) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # datasets lets through whatever Arrow, fsspec and the HTTP client raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise error_type(
            f"Could not read {origin}: {cause}\nFetch it again, or point dataset.root at a good local copy."
        ) from error


def _shards(root: Path, split: str, config: str | None) -> list[Path]:
    """The Parquet files below `root` whose path names this split and config."""
    names_split = re.compile(rf"(^|[/_.-])({'|'.join(SPLIT_NAMES[split])})[/_.-]", re.IGNORECASE)
    paths = [path for path in walk(root, [".parquet"]) if names_split.search(path.relative_to(root).as_posix())]
    if config is not None and any(config in path.relative_to(root).parts for path in paths):
        return [path for path in paths if config in path.relative_to(root).parts]
    return paths if config in (None, "default") else []


def _check_all_shards(shards: Sequence[Path]) -> None:
    """Refuse shards from several folders, or fewer than their names announce, as after a broken download."""
    if len(folders := sorted({path.parent for path in shards})) > 1:
        raise UserError(f"Several folders hold this split: {format_list(folders)}. Point dataset.root at one.")
    numberings = [re.search(r"-\d+-of-(\d+)", path.name) for path in shards]
    totals = {int(numbering[1]) for numbering in numberings if numbering}
    if totals - {len(shards)}:
        raise DamagedSplit(
            f"{folders[0]} has {len(shards)} of the split's {format_list(sorted(totals))} Parquet files: "
            f"{format_list(path.name for path in shards)}. Finish the download."
        )


def _from_parquet(paths: Sequence[Path | str], split: str, origin: str, revision: str | None = None) -> Table:
    import pyarrow.parquet
    from datasets import Dataset

    for path in paths:
        with _explained_read_errors(path, DamagedSplit):
            pyarrow.parquet.read_metadata(path)
    with _explained_read_errors(origin):
        if not any(pyarrow.parquet.read_metadata(path).num_rows for path in paths):
            raise UserError(f"{origin} is empty: its Parquet files have no rows. Check the split.")
        return Table(Dataset.from_parquet([glob.escape(str(path)) for path in paths], split=split), origin, revision)


def has_parquet(root: Path) -> bool:
    return next(walk(root, [".parquet"]), None) is not None


def local_table(root: Path, split: str, config: str | None = None) -> Table:
    """Read a split from a folder of Parquet files, such as `hf download` leaves."""
    if not (shards := _shards(root, split, config)):
        of_config = f" of {config}" if config else ""
        raise NoSuchSplit(
            f"{root} has no Parquet file of the {split} split{of_config}, such as "
            f"{split}-00000-of-00001.parquet. Check dataset.root and dataset.split."
        )
    _check_all_shards(shards)
    revision = root.name if root.parent.name == "snapshots" else None
    return _from_parquet(shards, split, f"the {split} split in {root}", revision)


def unused_revision(root: Path | None, revision: str | None, key: str = "dataset") -> Iterator[str]:
    """A warning if a revision is given with a local copy, unless that is the Hub cache's snapshot of the commit."""
    if root is None or revision is None:
        return
    if not (root.parent.name == "snapshots" and root.name.startswith(str(revision))):
        yield f"{key}.revision={revision} has no effect, since {key}.root={root} is read as it is. Leave one out."


def _cached_table(name: str, split: str, config: str | None, revision: str | None) -> Table | None:
    from huggingface_hub import try_to_load_from_cache

    card = try_to_load_from_cache(name, "README.md", revision=revision, repo_type="dataset")
    if not isinstance(card, str) or not _shards(Path(card).parent, split, config):
        return None
    table = local_table(Path(card).parent, split, config)
    _warn_of_cache(name, table.revision)
    return table


def _warn_of_cache(name: str, revision: str | None) -> None:
    warn("offline_copy", f"The Hub cannot be reached, so {name} comes from the cache, at revision {revision}.")


class HubRepository:
    """A dataset on the Hub, or what the cache holds of it where the Hub cannot be reached."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        from huggingface_hub import HfApi, errors

        self.name, self.revision = name, revision
        self._commit: str | None = None
        self._failure: Exception | None = None
        if not may_download():
            self._failure = ConnectionError("it is not in the cache, and this command downloads nothing")
            return
        try:
            # Asked once and briefly: the download calls would retry for minutes.
            self._commit = str(HfApi().dataset_info(name, revision=revision, timeout=_TIMEOUT_SECONDS).sha)
        except errors.RevisionNotFoundError as error:
            raise UserError(f"{name} has no revision {revision}. Check dataset.revision.") from error
        except errors.HFValidationError as error:
            raise UserError(
                f"{name} is not a Hub id like OWNER/NAME. Give a local copy as dataset.root=DIR."
            ) from error
        except Exception as error:  # the HTTP client's errors share no base class with the Hub's
            self._failure = error

    def table(self, split: str, config: str | None = None) -> Table:
        """Fetch one split, and no other."""
        from huggingface_hub import errors

        if self._commit is not None:
            with _explained_read_errors(f"the {split} split of {self.name}"):
                return _download(self.name, split, config, self.revision, self._commit)
        if table := _cached_table(self.name, split, config, self.revision):
            return table
        unknown = isinstance(self._failure, errors.RepositoryNotFoundError)
        cause = "it does not exist, or needs `hf auth login`" if unknown else str(self._failure).partition("\n")[0]
        raise UserError(
            f"Could not fetch the dataset {self.name} from the Hugging Face Hub: {cause.rstrip('.')}.\n"
            "To use a local copy, add dataset.root=DIR."
        ) from self._failure

    def snapshot(self, patterns: list[str]) -> Path | None:
        """The folder of one commit, with the files that match. None if there is none, or the dataset is Parquet."""
        from huggingface_hub import HfApi, errors, snapshot_download

        # Fetching by branch name caches the ref by which a later offline run finds this commit.
        fetch = partial(
            snapshot_download, self.name, repo_type="dataset", revision=self.revision, allow_patterns=patterns
        )
        with _explained_read_errors(self.name):
            if self._commit is not None:
                files = HfApi().list_repo_files(self.name, repo_type="dataset", revision=self._commit)
                if any(file.endswith(".parquet") for file in files):
                    return None
                return Path(str(fetch())) if any(fnmatch.filter(files, pattern) for pattern in patterns) else None
            try:
                folder = Path(str(fetch(local_files_only=True)))
            except errors.IncompleteSnapshotError as error:
                raise UserError(
                    f"The Hub cannot be reached, and the cache holds only a part of {self.name}, in "
                    f"{error.snapshot_path}. Run this once with a connection, or add dataset.root=DIR."
                ) from error
            except errors.LocalEntryNotFoundError:
                return None
        if has_parquet(folder):
            return None
        _warn_of_cache(self.name, folder.name)
        return folder


def hub_table(name: str, split: str, config: str | None = None, revision: str | None = None) -> Table:
    return HubRepository(name, revision).table(split, config)


def _download(name: str, split: str, config: str | None, revision: str | None, commit: str) -> Table:
    import datasets
    from huggingface_hub import errors, hf_hub_download

    # load_dataset(split=...) alone would download every split.
    builder = datasets.load_dataset_builder(name, config, revision=commit)
    offered = {str(key): list(files) for key, files in builder.config.data_files.items()}
    spelling = next((spelling for spelling in SPLIT_NAMES[split] if spelling in offered), None)
    if spelling is None:
        raise NoSuchSplit(f"{name} has no {split} split. Set dataset.split to one of: {format_list(offered)}.")
    files = [url.partition(f"@{commit}/")[2] for url in offered[spelling]]
    origin = f"the {split} split of {name}"
    if builder.name != "parquet":
        data_files = {spelling: [glob.escape(file) for file in files]}
        options = {"revision": commit, "split": spelling, "verification_mode": "no_checks"}
        return Table(datasets.load_dataset(name, config, data_files=data_files, **options), origin, commit)
    with suppress(errors.EntryNotFoundError):
        # Fetching by branch name caches the ref by which a later offline run finds this commit.
        hf_hub_download(name, "README.md", repo_type="dataset", revision=revision)
    paths = [hf_hub_download(name, file, repo_type="dataset", revision=commit) for file in files]
    return _from_parquet(paths, split, origin, commit)
