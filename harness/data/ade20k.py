"""The ADE20K scene parsing benchmark, with 150 classes."""

from ..labels import LabelSpace
from .layouts import Folders, LocalBenchmark

# Values 1 to 150. After a slash come the other names that checkpoints use.
_CLASSES = """
wall, building, sky, floor, tree, ceiling, road, bed, windowpane/window, grass,
cabinet, sidewalk, person, earth, door, table, mountain, plant, curtain, chair,
car, water, painting, sofa, shelf, house, sea, mirror, rug, field,
armchair, seat, fence, desk, rock, wardrobe, lamp, bathtub/tub, railing/rail, cushion,
base, box, column, signboard, chest of drawers, counter, sand, sink, skyscraper, fireplace,
refrigerator, grandstand, path, stairs, runway, case, pool table, pillow, screen door, stairway,
river, bridge, bookcase, blind, coffee table, toilet, flower, book, hill, bench,
countertop, stove, palm, kitchen island, computer, swivel chair, boat, bar, arcade machine, hovel,
bus, towel, light, truck, tower, chandelier, awning, streetlight/street lamp, booth, television receiver/television/tv,
airplane/plane, dirt track, apparel/clothes, pole, land, bannister, escalator, ottoman, bottle, buffet,
poster, stage, van, ship, fountain, conveyer belt/conveyor belt, canopy, washer, plaything, swimming pool/pool,
stool, barrel, basket, waterfall/falls, tent, bag, minibike, cradle, oven, ball,
food, step, tank, trade name, microwave, pot, animal, bicycle, lake, dishwasher,
screen, blanket, sculpture, hood, sconce, vase, traffic light, tray, ashcan/trash can, fan,
pier, crt screen, plate, monitor, bulletin board, shower, radiator, glass, clock, flag
"""
_ALIASES = {name: others for name, *others in (entry.strip().split("/") for entry in _CLASSES.split(","))}


class ADE20K(LocalBenchmark):
    """20,210 training and 2,000 validation photos of scenes, of many sizes (Zhou et al. 2017).

    Values 1 to 150 are scored, and 0 is ignored, so a model's output k is the value k + 1. `root` holds
    `{images,annotations}/{training,validation}`.
    """

    name = "ade20k"
    labels = LabelSpace.of(list(_ALIASES), range(1, 151), ignore=[0], predict_ignored=False, aliases=_ALIASES)
    layouts = (
        Folders(
            images="images/{split}",
            masks="annotations/{split}",
            split_names={"train": "training", "val": "validation", "test": "testing"},
        ),
    )
    how_to_get = "Download ADEChallengeData2016.zip from sceneparsing.csail.mit.edu, and unpack it."

    def __init__(self, root: str | None = None) -> None:
        super().__init__(root)
        self.published_sizes = {"train": 20_210, "val": 2_000}
