"""The kinds of errors and warnings that an audit reports."""

from dataclasses import dataclass

from .schema import StoredFinding

ERRORS = {
    "unreadable_split": "Splits that cannot be listed",
    "unreadable_image": "Unreadable images",
    "unreadable_labels": "Unreadable labels",
    "unpaired": "Unpaired images and labels",
    "repeated_id": "Repeated ids",
    "bad_metadata": "Faults in the metadata",
    "size_mismatch": "Images and labels of different sizes",
    "different_grids": "Images and labels on different grids",
    "unknown_values": "Unknown values in masks",
    "foreground_ignored": "Foreground read as the ignored value",
    "bad_annotation": "Unreadable annotations",
    "degenerate_instance": "Objects with an empty mask",
    "duplicate_instance": "Objects labelled twice",
    "shared_group": "Groups shared between splits (data leakage)",
    "identical_images": "Duplicate images across splits (data leakage)",
    "near_identical_images": "Near-duplicate images across splits (data leakage)",
}
"""These stop a run, or make its score wrong."""
WARNINGS = {
    "similar_images": "Similar images across splits",
    "repeated_image": "Duplicate images within a split",
    "shared_site": "Sites shared between splits",
    "single_class": "Only one class is scored",
    "missing_class": "Classes missing from a split",
    "empty_mask": "Empty labels",
    "blank_image": "Blank images",
    "turned_image": "Images rotated by their EXIF tag",
    "bands_left_out": "Bands that the model does not see",
    "no_data": "No-data in images or masks",
    "no_data_scored": "No-data or transparent pixels that are scored",
    "grids_differ": "Grids that differ, but are accepted",
    "raster_metadata": "Tags and world files that are not applied",
    "soft_edges": "Blended pixels in masks",
    "geojson": "GeoJSON: assumptions and skipped features",
    "shapes_left_out": "Shapes that are not scored as objects",
    "tiny_instance": "Tiny objects",
    "overlapping_instance": "Objects that nearly coincide",
    "incomplete": "Splits without images or labels",
    "notice": "Other remarks on the data",
}
"""These may be as intended."""
TITLES = ERRORS | WARNINGS


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    split: str | None = None
    id: str | None = None
    other: tuple[str, str] | None = None
    """The split and the id of a second sample."""
    box: tuple[int, ...] | None = None
    """The x, y, width and height of an object."""

    def describe(self) -> StoredFinding:
        stored = StoredFinding(
            kind=self.kind,
            severity="error" if self.kind in ERRORS else "warning",
            split=self.split,
            id=self.id,
            message=self.message,
        )
        if self.other:
            stored["other"] = {"split": self.other[0], "id": self.other[1]}
        if self.box:
            stored["box"] = self.box
        return stored
