"""Instance predictions from tiles. Dense masks only ever have a tile's size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..contract import InstanceModel
from ..data.rle_masks import RleMasks
from ..data.sample import Sample, Size
from ..labels import LabelSpace
from ..limits import check_limit
from .instance import Detections, InstancePredictor
from .pieces import Box, Piece, find_links, tile_boxes
from .predictor import equal_size_batches
from .protocol import InferenceSettings
from .stitching import joined_runs, stitch
from .tiles import Grid


class TiledInstancePredictor(InstancePredictor):
    """With `agnostic`, pieces are joined whatever their classes."""

    memory_advice = "Each detection's mask has the tile's size: lower inference.window or model.max_detections."

    def __init__(
        self,
        model: InstanceModel,
        labels: LabelSpace,
        classes: Sequence[int | None],
        inference: InferenceSettings,
        agnostic: bool = False,
    ) -> None:
        super().__init__(model, labels, classes)
        self.inference, self.agnostic = inference, agnostic

    def describe(self) -> dict[str, Any]:
        # Nothing is blended, so that setting must not tell two runs apart.
        return {**super().describe(), "inference": replace(self.inference, blend="uniform").describe()}

    def predict(self, samples: Sequence[Sample]) -> list[Detections]:
        grids = [self._grid(sample) for sample in samples]
        # One lazy stream of tiles, so that a batch can span images.
        tiles = (tile for sample, grid in zip(samples, grids, strict=True) for tile in _cut(sample, grid))
        by_tile = (
            detections.to(torch.device("cpu"))
            for tile_samples, batch in equal_size_batches(tiles, self.batch_size)
            for detections in self._forward(tile_samples, batch)
        )
        predictions = []
        for sample, grid in zip(samples, grids, strict=True):
            assert sample.image is not None
            detections = join_tiles(grid, list(islice(by_tile, len(grid.corners))), self.agnostic)
            check_limit("instances", len(detections), f"The model's output for {sample.id}")
            predictions.append(detections.to(sample.image.device))
        return predictions

    def _grid(self, sample: Sample) -> Grid:
        assert sample.size is not None
        return Grid.tiled(sample.size, self.inference.window or 0, self.inference.step)


def _cut(sample: Sample, grid: Grid) -> Iterator[tuple[Sample, Tensor]]:
    """A side that is shorter than the window is not padded, since instance models take any size."""
    assert sample.image is not None
    for top, left in grid.corners:
        tile = grid.cut(sample.image, top, left)
        yield replace(sample, size=(tile.shape[1], tile.shape[2])), tile


def join_tiles(grid: Grid, by_tile: Sequence[Detections], agnostic: bool = False) -> Detections:
    """An image's detections from those of its tiles, which are on the CPU and in the order of `grid.corners`."""
    if len(by_tile) == 1:
        return by_tile[0]
    pieces_by_tile, moved_boxes, first_index = [], [], 0
    for detections, tile in zip(by_tile, tile_boxes(grid), strict=True):
        pieces_by_tile.append(_pieces(detections, tile, grid.size, first_index, agnostic))
        moved_boxes.append(detections.boxes + detections.boxes.new_tensor([tile.left, tile.top, 0, 0]))
        first_index += len(detections)
    pieces = [piece for tile_pieces in pieces_by_tile for piece in tile_pieces]
    objects = stitch(pieces, find_links(grid, pieces_by_tile))

    tables = [np.zeros((4, 0), np.int64)]
    tables += [np.insert(joined_runs(parts), 0, number, axis=0) for number, parts in enumerate(objects)]
    masks = RleMasks(torch.from_numpy(np.concatenate(tables, axis=1)), len(objects), grid.size)
    largest = [parts[0].index for parts in objects]
    strongest = [max(parts, key=lambda piece: piece.score).index for parts in objects]
    is_joined = torch.tensor([len(parts) > 1 for parts in objects], dtype=torch.bool)
    return Detections(
        masks,
        torch.cat([detections.labels for detections in by_tile])[largest],
        torch.cat([detections.scores for detections in by_tile])[strongest],
        torch.where(is_joined[:, None], masks.boxes().float(), torch.cat(moved_boxes)[largest]),
    )


def _pieces(detections: Detections, tile: Box, image_size: Size, first_index: int, agnostic: bool) -> list[Piece]:
    """An empty mask is left out: nothing tells whether another tile has the same one."""
    table = detections.runs.table.numpy()
    runs = table[1:] + np.array([[tile.left], [tile.top], [tile.top]])
    bounds = np.searchsorted(table[0], np.arange(len(detections) + 1))
    pieces = []
    for number, (label, score) in enumerate(zip(detections.labels.tolist(), detections.scores.tolist(), strict=True)):
        mask = runs[:, bounds[number] : bounds[number + 1]]
        if mask.size:
            pieces.append(Piece(first_index + number, 0 if agnostic else label, score, mask, tile, image_size))
    return pieces
