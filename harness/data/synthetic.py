"""Synthetic pairs that join the training split of any semantic dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path, PurePosixPath

from ..errors import UserError, count, did_you_mean, require_between, require_choice, require_whole, some
from ..files import as_path, digest, natural_key
from ..labels import name_key
from ..notices import note, warn
from .base import SegmentationData, Split
from .hub import table_items
from .images import IMAGE_EXTENSIONS
from .listing import IMAGE_FOLDERS, MASK_FOLDERS, existing_folder, files_by_id, pair_files, subfolder, subfolders
from .masks import MASK_EXTENSIONS
from .metadata import read_table
from .sample import File, Item
from .splits import split_name
from .tables import Table, has_parquet, hub_table, local_table

ID_PREFIX = "synthetic:"
_ID_COLUMNS = ("id", "image file name", "file name", "filename", "image", "image path", "name")
_DEEPEST = 3


@dataclass(frozen=True)
class SyntheticOptions:
    """The `dataset.synthetic.*` keys."""

    use: bool = True
    root: str | None = None
    name: str | None = None
    count: int | None = None
    ratio: float | None = None
    domain: str = "auto"
    seed: int = 0
    config: str | None = None
    revision: str | None = None
    split: str = "train"
    image_column: str = "image"
    mask_column: str | None = None
    domain_column: str = "domain"

    def __post_init__(self) -> None:
        require_choice("dataset.synthetic.use", self.use, [True, False])
        if self.count is not None and self.ratio is not None:
            raise UserError("Give dataset.synthetic.count or dataset.synthetic.ratio, not both. Set the other to null.")
        if self.count is not None:
            require_whole("dataset.synthetic.count", self.count, least=0)
        if self.ratio is not None:
            require_between("dataset.synthetic.ratio", self.ratio, 0, 1000)
        if (self.count or self.ratio) and not self.has_source:
            raise UserError("Say where the synthetic pairs are: dataset.synthetic.root=DIR or .name=HUB_ID.")

    @classmethod
    def of(cls, data: SegmentationData) -> "SyntheticOptions":
        given, known = data.options.synthetic or {}, [field.name for field in fields(cls)]
        if unknown := [key for key in given if key not in known]:
            raise UserError(f"There is no setting dataset.synthetic.{unknown[0]}.{did_you_mean(unknown[0], known)}")
        return cls(**given)

    @property
    def has_source(self) -> bool:
        return self.root is not None or self.name is not None


def synthetic_name(data: SegmentationData) -> str:
    """The name under which a checkpoint records the pairs."""
    options = SyntheticOptions.of(data)
    source = str(options.name) if options.root is None else as_path(options.root).resolve().name
    return f"synthetic pairs ({source.replace('/', ' ')})"


def synthetic_items(data: SegmentationData, real: Split) -> list[Item]:
    """The pairs to mix into `real`, the training split. They load through `data.load`."""
    options = SyntheticOptions.of(data)
    if not (options.use and options.has_source) or 0 in (options.count, options.ratio):
        return []
    if data.task != "semantic":
        raise UserError(f"dataset.synthetic mixes class masks, and {data.name} is not a semantic dataset.")
    if clashing := [item.id for item in real.items if item.id.startswith(ID_PREFIX)]:
        raise UserError(f"The real samples {some(clashing, 3)} are named like synthetic ones. Rename them.")
    real_domains = {name_key(domain): domain for domain in domains_of(real.items)}
    listed = [_adopted(item, real_domains) for item in _list_pairs(options, set(real_domains))]
    if shared := sorted(_image_files(listed) & _image_files(real.items)):
        warn(
            f"dataset.synthetic.root={options.root} holds real training images ({some(shared, 2)}), and so perhaps "
            "validation images too. Point it at a folder of synthetic pairs only."
        )
    pairs = _of_domain(listed, options, sorted(real_domains.values()))
    wanted = options.count if options.ratio is None else max(round(options.ratio * len(real.items)), 1)
    if wanted is not None and wanted > len(pairs):
        key = f"count={options.count}" if options.ratio is None else f"ratio={options.ratio}"
        within = "" if len(pairs) == len(listed) else f" of the domain {some(domains_of(pairs))}"
        raise UserError(
            f"dataset.synthetic.{key} asks for {count(wanted, 'pair')}, but {options.root or options.name} has "
            f"{len(pairs):,}{within}. Ask for fewer."
        )
    # In this order a smaller count is a subset of a larger one.
    chosen = sorted(pairs, key=lambda item: digest(str(options.seed), item.id))[:wanted]
    return sorted(chosen, key=lambda item: natural_key(item.id))


def _image_files(items: Sequence[Item]) -> set[Path]:
    return {item.image.path.resolve() for item in items if isinstance(item.image, File)}


def domains_of(items: Sequence[Item]) -> list[str]:
    return sorted({item.tags["domain"] for item in items if "domain" in item.tags})


def _adopted(item: Item, real_domains: dict[str, str]) -> Item:
    """With an id of its own, and its domain spelt as the real data spells it."""
    domain = name_key(item.tags.get("domain", ""))
    return replace(item, id=ID_PREFIX + item.id, tags={"domain": real_domains.get(domain, domain)} if domain else {})


def _of_domain(pairs: list[Item], options: SyntheticOptions, real_domains: list[str]) -> list[Item]:
    asked, found = name_key(str(options.domain)), domains_of(pairs)
    if asked == "all" or (asked == "auto" and not (found and real_domains)):
        return pairs
    if unknown := [item.id.removeprefix(ID_PREFIX) for item in pairs if "domain" not in item.tags]:
        raise UserError(
            f"{options.root or options.name} gives no domain for {some(unknown, 3)}. Add a column "
            f"`{options.domain_column}` to its metadata.csv, or take every pair with dataset.synthetic.domain=all."
        )
    wanted = list(map(name_key, real_domains)) if asked == "auto" else [asked]
    kept = [item for item in pairs if name_key(item.tags["domain"]) in wanted]
    if not kept:
        raise UserError(
            f"{options.root or options.name} has no pair of the domain {some(wanted)}. "
            f"Set dataset.synthetic.domain to all, or to one of: {some(found)}."
        )
    if len(kept) < len(pairs):
        note(f"{len(kept):,} of the {count(len(pairs), 'synthetic pair')} are of the domain {some(wanted)}.")
    return kept


def _list_pairs(options: SyntheticOptions, known_domains: set[str]) -> list[Item]:
    split = split_name(options.split, "dataset.synthetic.split")
    root = None if options.root is None else existing_folder(options.root, "dataset.synthetic.root")
    if root is not None and (folders := list(_pair_folders(root))):
        pairs = _from_folders(root, folders, options.domain_column, known_domains | {"urban", "rural"})
    elif root is not None and not has_parquet(root):
        raise UserError(f"{root} holds no synthetic pairs. Put them in images/ and masks/ there, under equal names.")
    else:
        try:
            if root is None:
                table = hub_table(str(options.name), split, options.config, options.revision)
            else:
                table = local_table(root, split, options.config)
            pairs = _from_table(table, options)
        except UserError as error:
            # The readers name the keys of the main dataset.
            raise UserError(str(error).replace(" dataset.", " dataset.synthetic.")) from error
    if not pairs:
        raise UserError(f"{root or options.name} holds no synthetic pairs: its folders are empty.")
    if single := [item.image or item.truth or item.id for item in pairs if None in (item.image, item.truth)]:
        raise UserError(
            f"These synthetic files have no partner: {some(single, 3)}. Give each image a mask of the same name."
        )
    return pairs


def _from_table(table: Table, options: SyntheticOptions) -> list[Item]:
    pairs = table_items(table, options.image_column, options.mask_column)
    if (column := _column(table.rows.column_names, options.domain_column)) is None:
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


def _pair_folders(folder: Path, depth: int = 0) -> Iterator[tuple[Path, Path]]:
    images, masks = subfolder(folder, *IMAGE_FOLDERS), subfolder(folder, *MASK_FOLDERS)
    if images and masks:
        yield images, masks
    elif images or masks:
        raise UserError(f"{images or masks} has no {'masks' if images else 'images'} folder beside it. Add one.")
    elif depth < _DEEPEST:
        for child in subfolders(folder):
            yield from _pair_folders(child, depth + 1)


def _from_folders(root: Path, folders: list[tuple[Path, Path]], column: str, known_domains: set[str]) -> list[Item]:
    """A pair's domain is that of its row in metadata.csv, or else the name of a folder above it."""
    tables: dict[Path, dict[str, str]] = {}
    pairs = []
    for images, masks in folders:
        above = images.parent.relative_to(root)
        home = next((p for p in (above, *above.parents) if (root / p / "metadata.csv").is_file()), None)
        if home is not None and home not in tables:
            tables[home] = _read_domains(root / home / "metadata.csv", column)
        listed = {} if home is None else tables[home]
        for item in pair_files(files_by_id(images, IMAGE_EXTENSIONS), files_by_id(masks, MASK_EXTENSIONS)):
            path = PurePosixPath(above.as_posix(), item.id)
            names = [f"{images.relative_to(root / (home or '')).as_posix()}/{item.id}", str(path), item.id, path.name]
            by_folder = next((part for part in path.parent.parts if name_key(part) in known_domains), None)
            domain = next((listed[name] for name in names if listed.get(name)), by_folder)
            pairs.append(replace(item, id=str(path), tags={"domain": domain} if domain else {}))
    return pairs


def _read_domains(path: Path, column: str) -> dict[str, str]:
    domains = {}
    for key, facts in read_table(path, _ID_COLUMNS).items():
        if name := _column(list(facts), column):
            stem, _, extension = key.removeprefix("./").rpartition(".")
            domains[stem if f".{extension.lower()}" in IMAGE_EXTENSIONS else key] = facts[name]
    return domains
