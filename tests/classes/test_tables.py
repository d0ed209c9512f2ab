"""Class maps and the matching of names, without a run."""

import json

import numpy as np
import pytest
import torch

from segharness import LabelSpace, UserError
from segharness.class_maps import ClassMapping, changed_classes, class_map_text, load_class_map
from segharness.cli.config.datasets import build_data
from segharness.cli.config.overrides import given_values, split_arguments
from segharness.data import coralscapes
from segharness.data.base import SegmentationData
from segharness.data.folder import FolderData
from segharness.data.sample import Sample
from segharness.inference.channels import LabelMismatch, match_channels, match_outputs
from segharness.inference.protocol import InferenceSettings
from segharness.inference.semantic import SemanticPredictor
from tests.helpers import warning_texts

STREET = LabelSpace.of(["road", "traffic light", "car", "bus"], ignore=[255])
VEHICLES = {"car": "vehicle", "bus": "vehicle", "traffic light": None}


@pytest.mark.parametrize(
    "text",
    [
        "{car:vehicle,bus:vehicle,traffic light:null}",
        "{vehicle:[car,bus], 'traffic light': null}",
        "vehicle:\n  - car\n  - bus\ntraffic light: ~\n",
        json.dumps(VEHICLES, indent="\t"),
    ],
)
def test_a_table_reads_alike_as_text_and_from_a_file(tmp_path, text):
    (tmp_path / "map.yaml").write_text(text if "\n" in text else json.dumps(VEHICLES), encoding="utf-8-sig")
    assert load_class_map("key", tmp_path / "map.yaml") == VEHICLES
    assert load_class_map("key", text) == VEHICLES


def test_names_need_no_quotes_and_stay_text():
    typed = ["dataset.class_map={no:010,forêt dense:1e3,1:true}", "dataset.exclude_from_mean=[no,010,forêt dense]"]
    given = given_values(split_arguments(typed)[1])
    assert load_class_map("key", given["dataset.class_map"]) == {"no": "010", "forêt dense": "1e3", "1": "true"}
    assert given["dataset.exclude_from_mean"] == ["no", "010", "forêt dense"]


def test_a_table_that_the_shell_has_split_is_refused():
    with pytest.raises(UserError, match=r"Quote it: 'dataset.class_map=\{a:b,c:null\}'"):
        split_arguments(["dataset.class_map=a:b", "dataset.class_map=c:null"])


@pytest.mark.parametrize(
    ("class_map", "excluded", "message"),
    [
        ("{trafic light:pole}", None, "Did you mean traffic light"),
        (None, ["buss"], "Did you mean bus"),
        ("coralscapes_helth", None, "Did you mean coralscapes_health"),
        ("{car:a,car:b}", None, "car twice"),
        ("{car:a,Car:b}", None, "car twice"),
        ("{a:[car],b:[car]}", None, "car twice"),
        ("{car:}", None, "not two names"),
        ("{car:{a:b}}", None, "not two names"),
        ("{car:a", None, "not a dictionary"),
        ("{null:[road,traffic light,car,bus]}", None, "no class to score"),
        ("{car:vehicle}", ["car"], "turns into vehicle"),
        (None, list(STREET.names), "no class in the means"),
    ],
)
def test_a_faulty_map_is_refused(class_map, excluded, message):
    with pytest.raises(UserError, match=message):
        ClassMapping.of(STREET, class_map, excluded)


def test_random_maps_give_each_value_its_new_name_and_compose():
    random = np.random.default_rng(0)
    names, values = ["a", "b: 1", "c, d", "e", "it's", "no"], [[3, 9], 0, 7, 1, [20, 21], 5]
    source = LabelSpace.of(names, values, ignore=[255])
    name_of_value = {value: name for name, row in zip(names, values, strict=True) for value in np.atleast_1d(row)}
    mask = np.array([[*name_of_value, 255]], np.uint8)

    def random_map(classes):
        # The first class always stays, so that one is left.
        return {name: [*classes, "x", "y", None][random.integers(len(classes) + 3)] for name in classes[1:]}

    for _ in range(60):
        first = ClassMapping.of(source, step := random_map(names))
        second = ClassMapping.of(first.labels, next_step := random_map(first.labels.names))
        once = [step.get(name, name) for name in [*name_of_value.values(), None]]
        indices = second.apply(first.apply(source.encode(mask, "mask")))
        assert [[*second.labels.names, None][index] for index in indices[0]] == [next_step.get(n, n) for n in once]
        assert (second.labels.encode(mask, "mask") == indices).all()
        assert ClassMapping.between(first.labels, second.labels) == second
        assert load_class_map("key", class_map_text(second.labels)) == changed_classes(second.labels)
        assert ClassMapping.of(source, changed_classes(second.labels)).labels.names == second.labels.names
        assert LabelSpace.from_description(json.loads(json.dumps(second.labels.describe()))) == second.labels


def test_the_shipped_map_has_the_kinds_of_coral_cover_and_fits_any_labels_with_those_names():
    mapping = ClassMapping.of(coralscapes.LABELS, "coralscapes_health")
    assert sorted(mapping.labels.names) == ["bleached", "dead", "live", "other"]
    for kind, values in coralscapes._COVER["kinds"].items():
        index = mapping.labels.names.index(kind)
        assert sorted(value for value, of in mapping.labels.index_by_value.items() if of == index) == values
    outputs = LabelSpace.of([name.title() for name in coralscapes.LABELS.names])
    assert ClassMapping.of(outputs, "coralscapes_health").table == mapping.table


def test_a_model_may_have_the_old_classes_or_the_new_ones():
    mapping = ClassMapping.of(STREET, VEHICLES)
    assert mapping.labels.names == ("road", "vehicle")
    assert match_outputs(["bus", "car", "road", "Traffic_light"], mapping).classes == (1, 1, 0, 2)
    assert match_outputs([None] * 4, mapping).classes == (0, 2, 1, 1)
    assert match_outputs(["vehicle", "road"], mapping).classes == (1, 0)
    assert match_outputs([None] * 2, mapping).classes == (0, 1)
    with pytest.raises(LabelMismatch, match=r"model\.class_map"):
        match_outputs([None] * 3, mapping)


def test_a_new_head_keeps_its_output_for_ignored_pixels_that_became_a_class():
    source = LabelSpace.of(["none", "a", "b"], ignore=[0], predict_ignored=False)
    mapping = ClassMapping.of(source, exclude_from_mean=["none"])
    assert match_outputs(mapping.labels.outputs, mapping).classes == (0, 1, 2)


def test_another_datasets_model_needs_a_place_for_each_output():
    mapping, outputs = ClassMapping.of(STREET), ["car", "street", "coach", "tree"]
    with pytest.raises(LabelMismatch, match="coach, tree"):
        match_outputs(outputs, mapping, {"street": "road"})
    with pytest.raises(UserError, match="Did you mean street"):
        match_outputs(outputs, mapping, {"stret": "road"})
    with warning_texts() as warnings:
        assert match_outputs(outputs, mapping, {"street": "road", "2": "bus", "tree": None}).classes == (2, 0, 3, 4)
    assert "traffic light" in warnings[0]


def test_names_match_by_alias_synonym_and_spacing():
    labels = LabelSpace.of(["building", "pottedplant", "tvmonitor"], aliases={"tvmonitor": ["tv"]})
    with warning_texts() as warnings:
        assert match_channels(["TV", "edifice, building", "potted plant "], labels).classes == (2, 0, 1)
    assert not warnings


class Constant(torch.nn.Module):
    mean, std, classes = (0, 0, 0), (1, 1, 1), STREET.names

    def forward(self, images):
        return torch.tensor([[0.4, 0.3], [0.05, 0.1], [0.3, 0.35], [0.25, 0.25]]).log().view(1, 4, 1, 2)


def test_the_argmax_comes_before_the_merge_and_probabilities_add_up():
    mapping, needs = ClassMapping.of(STREET, VEHICLES), frozenset({"confidence", "probabilities"})
    channels = match_outputs(STREET.names, mapping)
    predictor = SemanticPredictor(Constant(), mapping.labels, InferenceSettings(), needs, channels)
    (prediction,) = predictor.predict([Sample("a", torch.zeros(3, 1, 2, dtype=torch.uint8), None, (1, 2))])
    assert prediction.labels.tolist() == [[0, 1]]
    torch.testing.assert_close(prediction.confidence, torch.tensor([[0.4, 0.6]]))
    torch.testing.assert_close(prediction.probabilities, torch.tensor([[[0.4, 0.3]], [[0.55, 0.6]]]))


class Named(SegmentationData):
    def __init__(self, class_map=None, exclude_from_mean=()):
        super().__init__()
        self.given = {"class_map": class_map, "exclude_from_mean": exclude_from_mean}


class Inherited(Named):
    def __init__(self, **arguments):
        super().__init__(**arguments)


class CatchAll(SegmentationData):
    def __init__(self, **arguments):
        super().__init__()
        self.given = arguments


class Forwarding(FolderData):
    def __init__(self, **arguments):
        super().__init__(**arguments)


@pytest.mark.parametrize("target", ["Named", "Inherited", "CatchAll"])
def test_a_users_class_keeps_arguments_of_these_names(target):
    data = build_data({"_target_": f"{__name__}.{target}", "class_map": {1: 2}, "exclude_from_mean": ["3"]})
    assert data.given == {"class_map": {1: 2}, "exclude_from_mean": [3]}
    assert not data.options.class_keys


def test_a_subclass_that_hands_its_arguments_on_is_mapped(tmp_path):
    config = {"_target_": f"{__name__}.Forwarding", "masks": str(tmp_path), "classes": ["a", "b"]}
    assert build_data({**config, "class_map": "{a:c}"}).scored_labels.names == ("c", "b")


class Taking(FolderData):
    def __init__(self, **arguments):
        self.given = arguments.pop("class_map", None)
        super().__init__(**arguments)


def test_a_subclass_that_takes_a_key_out_of_its_arguments_gets_that_one(tmp_path):
    config = {"_target_": f"{__name__}.Taking", "masks": str(tmp_path), "classes": ["a", "b"]}
    data = build_data({**config, "class_map": {1: 2}, "exclude_from_mean": ["a"]})
    assert data.given == {1: 2}
    assert (data.scored_labels.names, data.scored_labels.exclude_from_mean) == (("a", "b"), ("a",))
