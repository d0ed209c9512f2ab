"""What the labels of `segharness predict` are taken to say."""

import json

import numpy as np
import pytest

from segharness.data.inputs import InputData
from segharness.data.options import DataOptions
from segharness.labels import LabelSpace
from segharness.log import collect_warnings
from segharness.tasks.instance.tally import ObjectTally
from segharness.tasks.semantic.tally import PixelTally
from segharness.workflows.predict.estimates import warn_of_untouched_labels
from tests.helpers import save
from tests.predict.test_command import save_scene


def input_data(path, task, **options):
    data = InputData(path)
    data.task, data.options, data.labels = (
        task,
        DataOptions(**options),
        LabelSpace.of(["sand", "cap"], [0, 1], ignore=[255]),
    )
    return data


@pytest.mark.parametrize("options", [{}, {"bands": [3, 2, 1]}, {"bands": [1]}])
def test_labels_count_only_where_the_scene_has_data_and_somebody_labelled(options, tmp_path):
    bands = np.full((4, 16, 8), 255)
    bands[3, :, 5:] = 0
    save_scene(tmp_path / "in/bay.tif", bands, photometric="RGB", alpha="YES")
    mask = np.where(bands[3:], 1, 0)
    mask[:, 8:] = 255
    save_scene(tmp_path / "labels/bay.tif", mask)
    data = input_data(tmp_path / "in", "semantic", window=8, **options)
    assert PixelTally(data, {}).count_labels(tmp_path / "labels", data.split().items) == {"bay@y0_x0": [0, 40]}


def test_labelme_s_files_beside_the_photos_are_found_in_folders_of_any_name(tmp_path):
    objects = {"train/1": 2, "test/1": 0, "test/2": 1}
    for name in [*objects, "train/2"]:
        save(tmp_path / f"{name}.png", np.zeros((8, 8)))
    for name, number in objects.items():
        shapes = [{"label": "cap", "shape_type": "point", "points": [[2, 2]]}] * number
        (tmp_path / f"{name}.json").write_text(json.dumps({"imagePath": f"{name[-1]}.png", "shapes": shapes}))
    data = input_data(tmp_path, "instance")
    with collect_warnings() as warnings:
        found = ObjectTally(data, {"score_threshold": 0.5}).count_labels(tmp_path, data.split().items)
    assert found == {name: [0, number] for name, number in objects.items()}
    assert not warnings


@pytest.mark.parametrize(
    ("counts", "words"),
    [([4] * 10 + [0] * 30, "30 images after the first 10"), ([4] * 10 + [3] * 30, "the model's"), ([1] + [0] * 39, "")],
)
def test_an_export_of_images_that_nobody_reached_is_told_from_a_rare_class(counts, words):
    records = [{"id": str(number), "counts": {"amounts": [3]}} for number in range(40)]
    labelled = {"path": "labels.json", "amounts": {str(number): [each] for number, each in enumerate(counts)}}
    with collect_warnings() as warnings:
        warn_of_untouched_labels(labelled, records, counts_objects=True)
    assert [words in warning.text for warning in warnings] == ([True] if words else [])
