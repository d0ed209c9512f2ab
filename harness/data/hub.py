"""Any Hub dataset with an image column and a mask column."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ..errors import UserError
from .base import SegmentationData
from .formats.parquet import Table, hub_table, local_table, unused_revision
from .listing import existing_folder
from .sample import Item
from .splits import split_name
from .user_labels import user_labels

_MASK_COLUMNS = ("label", "mask", "annotation", "segmentation", "labels")


def table_items(
    table: Table, image_column: str, mask_column: str | None, tag_columns: Sequence[str] = ()
) -> list[Item]:
    """One item per row. Ids are the images' file names, or row numbers where the names are missing or repeat."""
    if mask_column is None:
        candidates = [name for name in _MASK_COLUMNS if name in table.rows.column_names]
        if len(candidates) != 1:
            columns = ", ".join(table.rows.column_names)
            raise UserError(f"Which column of {table.origin} is the mask? Set dataset.mask_column: {columns}.")
        mask_column = candidates[0]
    images = table.cells(image_column, "dataset.image_column")
    masks = table.cells(mask_column, "dataset.mask_column")
    ids = [PurePosixPath(image.name).stem if image else "" for image in images]
    if "" in ids or len(set(ids)) < len(ids):
        ids = [str(row) for row in range(len(ids))]
    tags = {name: table.column(name, "dataset.slice_columns").to_pylist() for name in tag_columns}
    return [
        Item(ids[row], images[row], masks[row], {name: str(column[row]) for name, column in tags.items()})
        for row in range(len(ids))
    ]


class HubData(SegmentationData):
    """A semantic dataset in Parquet files, on the Hugging Face Hub or in a local copy."""

    def __init__(
        self,
        name: str | None,
        classes: Sequence[str] | str | None,
        root: str | None = None,
        config: str | None = None,
        revision: str | None = None,
        splits: Sequence[str] = ("train", "val", "test"),
        image_column: str = "image",
        mask_column: str | None = None,
        slice_columns: Sequence[str] = (),
        ignore: int | Sequence[int] | str | None = "auto",
        values: Sequence[int] | None = None,
        colours: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        if name is None and root is None:
            raise UserError("Name the Hub dataset with dataset.name=OWNER/NAME, or a copy with dataset.root=DIR.")
        self.name = name or "hub"
        self.labels = user_labels(classes, values, colours, ignore)
        self.root = None if root is None else existing_folder(root, "dataset.root")
        self.own_splits = frozenset(split_name(split, "dataset.splits") for split in splits)
        self._config, self._asked_revision = config, revision
        self._columns = (image_column, mask_column, slice_columns)

    def list_items(self, split: str) -> list[Item]:
        if self.root is not None:
            table = local_table(self.root, split, self._config)
        else:
            table = hub_table(self.name, split, self._config, self.revision or self._asked_revision)
        self.revision = table.revision
        return table_items(table, *self._columns)

    def unused_settings(self) -> Iterator[str]:
        return unused_revision(self.root, self._asked_revision)
