"""Whether two georeferenced files cover the same ground."""

from ..errors import UserError
from .formats.tiff import read_grid
from .remarks import remark
from .sample import Source

# In pixels. From half a pixel on, a pixel's nearest counterpart is no longer the one that it is scored against.
_ROUNDING, _MISALIGNED = 0.05, 0.499


def check_alignment(source: Source, references: list[Source | None], strict: bool) -> None:
    """Refuse `source` if it lies elsewhere than the first georeferenced reference.

    A file without a grid fits any. The references must then fit each other, as a PNG has its image's pixels.
    """
    if (grid := read_grid(source)) is None:
        if len(references) > 1 and references[0] is not None:
            check_alignment(references[0], references[1:], strict)
        return
    for reference in references:
        if (reference_grid := read_grid(reference)) is not None:
            break
    else:
        return
    offset = grid.offset_from(reference_grid)
    if offset < _ROUNDING:
        return
    if offset < _MISALIGNED:
        text = (
            "the pixel grid is offset from that of the sample's other files by less than half a pixel. Nothing is "
            "resampled."
        )
    elif not strict:
        text = "the grid is not that of the sample's other files. dataset.check_grids=false pairs pixels by position."
    else:
        raise UserError(
            f"{source} and {reference} lie on different grids, up to {offset:,.1f} pixels apart. The first has "
            f"{grid}. The second has {reference_grid}. Resample the first onto the grid of the second, as "
            "`rio warp --like` does. If the pixels do correspond and only the georeferencing is wrong, add "
            "dataset.check_grids=false."
        )
    remark("grids_differ", source, text)
