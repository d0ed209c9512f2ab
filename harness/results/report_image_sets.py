"""The report's section for FID and KID."""

from collections.abc import Iterator

from . import table_image_sets
from .folder import RunFolder
from .page import Section
from .table import Results


def sections(results: Results, folder: RunFolder) -> Iterator[Section]:
    yield Section("Distance between the sets", list(table_image_sets.sections(results)))
