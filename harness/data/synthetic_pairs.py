"""Listing synthetic pairs, in folders or in a table, on disk or on the Hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..errors import UserError, count, format_list
from ..labels import name_key
from ..log import warn
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .formats.metadata import read_table
from .formats.parquet import HubRepository, Table, has_parquet, local_table, unused_revision
from .hub import table_items
from .listing import IMAGE_FOLDERS, MASK_FOLDERS, existing_folder, files_by_id, pair_files, subfolder, subfolders
from .pairing import describe_unpaired
from .sample import Item
from .splits import SPLIT_SPELLINGS, split_name
from .synthetic_options import SyntheticOptions

_ID_COLUMNS = ("id", "image file name", "file name", "filename", "image", "image path", "name")
_MAX_DEPTH = 3
_TABLE_KEYS = ("config", "image_column", "mask_column")


def _any_case_glob(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in name)


# What is fetched of a Hub dataset of folders. Colour copies of the masks, for one, are left there.
_HUB_FILES = [
    *(f"{prefix}{_any_case_glob(name)}/*" for name in (*IMAGE_FOLDERS, *MASK_FOLDERS) for prefix in ("", "*/")),
    "metadata.csv",
    "*/metadata.csv",
]


@dataclass(frozen=True)
class _PairFolder:
    images: Path
    masks: Path
    location: Path
    """Their parent, relative to the root."""

    @property
    def split(self) -> str | None:
        """The split that a folder above the pairs is named for, if any."""
        for name in self.location.parts:
            if name.lower() in SPLIT_SPELLINGS:
                return SPLIT_SPELLINGS[name.lower()]
        return None

    def items(self) -> list[Item]:
        return pair_files(files_by_id(self.images, IMAGE_EXTENSIONS), files_by_id(self.masks, MASK_EXTENSIONS))


def list_synthetic_pairs(options: SyntheticOptions, known_domains: set[str]) -> list[Item]:
    """All pairs of the source. In a dataset of folders, on the Hub or on disk, ids are the paths from its root."""
    split = split_name(options.split, "dataset.synthetic.split")
    list_pairs = _on_hub if options.root is None else _on_disk
    pairs = list_pairs(options, split, known_domains)
    source = options.root or options.name
    if not pairs:
        raise UserError(f"{source} holds no synthetic pairs: its folders are empty.")
    if unpaired := _unpaired(pairs):
        raise UserError(
            f"Some synthetic files are unpaired: {source} has {unpaired}. Give each image a mask of the same name."
        )
    return pairs


def _unpaired(pairs: Sequence[Item]) -> str:
    unlabelled = [item for item in pairs if item.truth is None]
    imageless = [item for item in pairs if item.image is None]
    return describe_unpaired(unlabelled, imageless)


@contextmanager
def _naming_synthetic_keys() -> Iterator[None]:
    """Reword the table readers' errors, which name `dataset.*` keys, to name `dataset.synthetic.*`."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace(" dataset.", " dataset.synthetic.")) from error


def _on_disk(options: SyntheticOptions, split: str, known_domains: set[str]) -> list[Item]:
    root = existing_folder(str(options.root), "dataset.synthetic.root")
    for message in unused_revision(root, options.revision, "dataset.synthetic"):
        warn("no_effect", message)
    as_table = options.layout == "table" and has_parquet(root)
    folders = [] if as_table else list(_pair_folders(root, root))
    if folders:
        options.warn_if_changed(*_TABLE_KEYS, "layout", reason=f"{root} holds folders of pairs, and no table")
        if split != "train":
            folders = _folders_of_split(folders, split, options)
        elif other_splits := sorted({str(folder.location) for folder in folders if folder.split not in (None, split)}):
            warn(
                "folder_chosen",
                f"The synthetic pairs include those in {format_list(other_splits, 3)}. To leave them out, "
                "give a deeper root.",
            )
        return _from_folders(root, folders, options, known_domains)
    if not has_parquet(root):
        raise UserError(f"{root} holds no synthetic pairs. Put them in images/ and masks/ there, under equal names.")
    with _naming_synthetic_keys():
        table = local_table(root, split, options.config)
    return _from_table(table, options)


def _on_hub(options: SyntheticOptions, split: str, known_domains: set[str]) -> list[Item]:
    """Read folders whose files pair by name, unless a config or a column is chosen. Otherwise read a table."""
    with _naming_synthetic_keys():
        repository = HubRepository(str(options.name), options.revision)
        root = None if options.changed(*_TABLE_KEYS, "layout") else repository.snapshot(_HUB_FILES)
    folders: list[_PairFolder] = []
    if root is not None:
        with suppress(UserError):  # A folder without its partner: the dataset's metadata may still pair the files.
            folders = list(_pair_folders(root, root))
    if root is not None and folders and not any(_unpaired(folder.items()) for folder in folders):
        return _from_folders(root, _folders_of_split(folders, split, options), options, known_domains)
    with _naming_synthetic_keys():
        table = repository.table(split, options.config)
    return _from_table(table, options)


def _from_table(table: Table, options: SyntheticOptions) -> list[Item]:
    with _naming_synthetic_keys():
        pairs = table_items(table, options.image_column, options.mask_column)
    if (column := _find_column(table.rows.column_names, options.domain_column)) is None:
        options.warn_if_changed("domain_column", reason=f"{table.origin} has no such column")
        return pairs
    domains = table.column(column, "dataset.domain_column").to_pylist()
    # A ClassLabel column holds indices into its names.
    if names := getattr(table.rows.features[column], "names", None):
        domains = [names[number] if number in range(len(names)) else None for number in domains]
    return [
        item if domain is None else replace(item, tags={"domain": str(domain)})
        for item, domain in zip(pairs, domains, strict=True)
    ]


def _find_column(names: Sequence[str], wanted: str) -> str | None:
    return next((name for name in names if name_key(name) == name_key(wanted)), None)


def _pair_folders(root: Path, folder: Path) -> Iterator[_PairFolder]:
    """Each image folder with its mask folder, in `folder` or a few levels below it."""
    images, masks = subfolder(folder, *IMAGE_FOLDERS), subfolder(folder, *MASK_FOLDERS)
    location = folder.relative_to(root)
    if images and masks:
        yield _PairFolder(images, masks, location)
    elif images or masks:
        raise UserError(f"{images or masks} has no {'masks' if images else 'images'} folder beside it. Add one.")
    elif len(location.parts) < _MAX_DEPTH:
        for child in subfolders(folder):
            yield from _pair_folders(root, child)


def _folders_of_split(folders: list[_PairFolder], split: str, options: SyntheticOptions) -> list[_PairFolder]:
    """The split's folders, or all if it has none. Folders that are named for no split count as `train`."""
    if chosen := [folder for folder in folders if (folder.split or "train") == split]:
        return chosen
    options.warn_if_changed("split", reason=f"no folder of {options.root or options.name} is named for that split")
    return folders


def _from_folders(
    root: Path, folders: list[_PairFolder], options: SyntheticOptions, known_domains: set[str]
) -> list[Item]:
    """The pairs of these folders, each with the domain that the nearest metadata.csv or its path gives."""
    domain_tables: dict[Path, dict[str, str]] = {}
    pairs = []
    for folder in folders:
        table_folder = _nearest_metadata_folder(root, folder.location)
        if table_folder not in domain_tables:
            path = table_folder / "metadata.csv"
            domain_tables[table_folder] = _read_domains(path, options.domain_column) if path.is_file() else {}
        pairs += _tagged_pairs(folder, table_folder, domain_tables[table_folder], known_domains)
    if not any(domain_tables.values()):
        options.warn_if_changed("domain_column", reason=f"no metadata.csv in {root} has such a column")
    return pairs


def _nearest_metadata_folder(root: Path, location: Path) -> Path:
    """The closest folder at or above `location` that has a metadata.csv, or else the root."""
    for ancestor in (location, *location.parents):
        if (root / ancestor / "metadata.csv").is_file():
            return root / ancestor
    return root


def _tagged_pairs(
    folder: _PairFolder, table_folder: Path, domains: dict[str, str], known_domains: set[str]
) -> list[Item]:
    """One folder's pairs. A pair's domain is that of its row in `domains`, or else the name of a folder above it."""
    prefix = folder.images.relative_to(table_folder).as_posix() + "/"
    items = folder.items()
    _warn_of_absent_rows(folder, items, [row.removeprefix(prefix) for row in domains if row.startswith(prefix)])
    pairs = []
    for item in items:
        path = PurePosixPath(folder.location.as_posix(), item.id)
        row_ids = [prefix + item.id, str(path), item.id, path.name]
        folder_domain = next((name for name in path.parent.parts if name_key(name) in known_domains), None)
        domain = next((domains[row_id] for row_id in row_ids if domains.get(row_id)), folder_domain)
        pairs.append(replace(item, id=str(path), tags={"domain": domain} if domain else {}))
    return pairs


def _warn_of_absent_rows(folder: _PairFolder, items: Sequence[Item], rows: Sequence[str]) -> None:
    present = {item.id for item in items}
    if absent := [row for row in rows if row not in present]:
        warn(
            "unpaired_files",
            f"{folder.images} lacks {count(len(absent), 'image')} that metadata.csv lists: {format_list(absent, 3)}. "
            "If the copy is unfinished, the pairs sampled from it differ from those of a complete copy.",
        )


def _read_domains(path: Path, column: str) -> dict[str, str]:
    """The domain of each row of a metadata.csv, by the row's id without an image extension."""
    domains = {}
    for row_id, row in read_table(path, _ID_COLUMNS).items():
        if name := _find_column(list(row), column):
            stem, _, extension = row_id.removeprefix("./").rpartition(".")
            domains[stem if f".{extension.lower()}" in IMAGE_EXTENSIONS else row_id] = row[name]
    return domains
