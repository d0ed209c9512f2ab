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
_DEEPEST = 3
_TABLE_KEYS = ("config", "image_column", "mask_column")


def _any_case(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in name)


# What is fetched of a Hub dataset of folders. Colour copies of the masks, for one, are left there.
_HUB_FILES = [f"{above}{_any_case(name)}/*" for name in (*IMAGE_FOLDERS, *MASK_FOLDERS) for above in ("", "*/")]
_HUB_FILES += ["metadata.csv", "*/metadata.csv"]


@dataclass(frozen=True)
class _PairFolder:
    images: Path
    masks: Path
    place: Path
    """Their parent, relative to the root."""

    @property
    def split(self) -> str | None:
        return next(
            (SPLIT_SPELLINGS[name] for name in map(str.lower, self.place.parts) if name in SPLIT_SPELLINGS), None
        )

    def items(self) -> list[Item]:
        return pair_files(files_by_id(self.images, IMAGE_EXTENSIONS), files_by_id(self.masks, MASK_EXTENSIONS))


def list_synthetic_pairs(options: SyntheticOptions, known_domains: set[str]) -> list[Item]:
    """A dataset of folders has the same ids on the Hub as in a local copy: the paths from its root."""
    split = split_name(options.split, "dataset.synthetic.split")
    pairs = (_on_hub if options.root is None else _on_disk)(options, split, known_domains)
    source = options.root or options.name
    if not pairs:
        raise UserError(f"{source} holds no synthetic pairs: its folders are empty.")
    if unpaired := _unpaired(pairs):
        raise UserError(
            f"Some synthetic files have no partner: {source} has {unpaired}. Give each image a mask of the same name."
        )
    return pairs


def _unpaired(pairs: Sequence[Item]) -> str:
    return describe_unpaired([i for i in pairs if i.truth is None], [i for i in pairs if i.image is None])


@contextmanager
def _naming_synthetic_keys() -> Iterator[None]:
    """The readers of tables name the keys of the main dataset."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace(" dataset.", " dataset.synthetic.")) from error


def _on_disk(options: SyntheticOptions, split: str, known_domains: set[str]) -> list[Item]:
    root = existing_folder(str(options.root), "dataset.synthetic.root")
    for message in unused_revision(root, options.revision, "dataset.synthetic"):
        warn("no_effect", message)
    as_table = options.layout == "table" and has_parquet(root)
    if not as_table and (folders := list(_pair_folders(root, root))):
        options.warn_if_changed(*_TABLE_KEYS, "layout", reason=f"{root} holds folders of pairs, and no table")
        if split != "train":
            folders = _of_split(folders, split, options)
        elif others := sorted({str(folder.place) for folder in folders if folder.split not in (None, split)}):
            warn(
                "folder_chosen",
                f"The synthetic pairs include those in {format_list(others, 3)}. To leave them out, "
                "give a deeper root.",
            )
        return _from_folders(root, folders, options, known_domains)
    if not has_parquet(root):
        raise UserError(f"{root} holds no synthetic pairs. Put them in images/ and masks/ there, under equal names.")
    with _naming_synthetic_keys():
        table = local_table(root, split, options.config)
    return _from_table(table, options)


def _on_hub(options: SyntheticOptions, split: str, known_domains: set[str]) -> list[Item]:
    """As folders where they pair by name, unless a config or a column is chosen. Otherwise `datasets` reads it."""
    with _naming_synthetic_keys():
        repository = HubRepository(str(options.name), options.revision)
        root = None if options.changed(*_TABLE_KEYS, "layout") else repository.snapshot(_HUB_FILES)
    folders: list[_PairFolder] = []
    if root is not None:
        with suppress(UserError):  # A folder without its partner: the dataset's metadata may still pair the files.
            folders = list(_pair_folders(root, root))
    if root is not None and folders and not any(_unpaired(folder.items()) for folder in folders):
        return _from_folders(root, _of_split(folders, split, options), options, known_domains)
    with _naming_synthetic_keys():
        table = repository.table(split, options.config)
    return _from_table(table, options)


def _from_table(table: Table, options: SyntheticOptions) -> list[Item]:
    with _naming_synthetic_keys():
        pairs = table_items(table, options.image_column, options.mask_column)
    if (column := _column(table.rows.column_names, options.domain_column)) is None:
        options.warn_if_changed("domain_column", reason=f"{table.origin} has no such column")
        return pairs
    domains = table.column(column, "dataset.domain_column").to_pylist()
    if names := getattr(table.rows.features[column], "names", None):
        domains = [names[number] if number in range(len(names)) else None for number in domains]
    return [
        item if domain is None else replace(item, tags={"domain": str(domain)})
        for item, domain in zip(pairs, domains, strict=True)
    ]


def _column(names: Sequence[str], wanted: str) -> str | None:
    return next((name for name in names if name_key(name) == name_key(wanted)), None)


def _pair_folders(root: Path, folder: Path) -> Iterator[_PairFolder]:
    images, masks = subfolder(folder, *IMAGE_FOLDERS), subfolder(folder, *MASK_FOLDERS)
    place = folder.relative_to(root)
    if images and masks:
        yield _PairFolder(images, masks, place)
    elif images or masks:
        raise UserError(f"{images or masks} has no {'masks' if images else 'images'} folder beside it. Add one.")
    elif len(place.parts) < _DEEPEST:
        for child in subfolders(folder):
            yield from _pair_folders(root, child)


def _of_split(folders: list[_PairFolder], split: str, options: SyntheticOptions) -> list[_PairFolder]:
    """Folders that are named for no split are the training split."""
    if chosen := [folder for folder in folders if (folder.split or "train") == split]:
        return chosen
    options.warn_if_changed("split", reason=f"no folder of {options.root or options.name} is named for that split")
    return folders


def _from_folders(
    root: Path, folders: list[_PairFolder], options: SyntheticOptions, known_domains: set[str]
) -> list[Item]:
    """A pair's domain is that of its row in metadata.csv, or else the name of a folder above it."""
    tables: dict[Path, dict[str, str]] = {}
    pairs = []
    for folder in folders:
        above = folder.place
        home = next((p for p in (above, *above.parents) if (root / p / "metadata.csv").is_file()), None)
        if home is not None and home not in tables:
            tables[home] = _read_domains(root / home / "metadata.csv", options.domain_column)
        listed = {} if home is None else tables[home]
        images = folder.images.relative_to(root / (home or "")).as_posix()
        items = folder.items()
        _warn_of_absent_rows(
            folder, items, [row.removeprefix(f"{images}/") for row in listed if row.startswith(f"{images}/")]
        )
        for item in items:
            path = PurePosixPath(above.as_posix(), item.id)
            names = [f"{images}/{item.id}", str(path), item.id, path.name]
            by_folder = next((part for part in path.parent.parts if name_key(part) in known_domains), None)
            domain = next((listed[name] for name in names if listed.get(name)), by_folder)
            pairs.append(replace(item, id=str(path), tags={"domain": domain} if domain else {}))
    if not any(tables.values()):
        options.warn_if_changed("domain_column", reason=f"no metadata.csv in {root} has such a column")
    return pairs


def _warn_of_absent_rows(folder: _PairFolder, items: Sequence[Item], rows: Sequence[str]) -> None:
    present = {item.id for item in items}
    if absent := [row for row in rows if row not in present]:
        warn(
            "unpaired_files",
            f"{folder.images} lacks {count(len(absent), 'image')} that metadata.csv lists: {format_list(absent, 3)}. "
            "If the copy is unfinished, other pairs are drawn from it than from a whole one.",
        )


def _read_domains(path: Path, column: str) -> dict[str, str]:
    domains = {}
    for key, facts in read_table(path, _ID_COLUMNS).items():
        if name := _column(list(facts), column):
            stem, _, extension = key.removeprefix("./").rpartition(".")
            domains[stem if f".{extension.lower()}" in IMAGE_EXTENSIONS else key] = facts[name]
    return domains
