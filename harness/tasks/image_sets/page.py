"""The report's section for FID and KID."""

from collections.abc import Iterator

from ...render.page import Section
from ...render.terminal import Results
from ...results.folder import RunFolder
from . import tables as table_image_sets


def sections(results: Results, folder: RunFolder) -> Iterator[Section]:
    yield Section("Distance between the sets", list(table_image_sets.sections(results)))
