"""The report's section for FID and KID."""

from collections.abc import Iterator

from .folder import RunFolder
from .page import Section
from .sheet import Sheet
from .table import Results
from .table_image_sets import notes, rows


def sections(results: Results, folder: RunFolder) -> Iterator[Section]:
    yield Section("Distance between the sets", [Sheet(*rows(results)), *notes(results)])
