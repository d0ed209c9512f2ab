from dataclasses import replace

import pytest

from segharness.data.loveda import LoveDA
from segharness.data.options import DataOptions
from segharness.data.sample import Split
from segharness.data.synthetic import synthetic_items
from segharness.engine.leakage import assess_leakage, describe_seen
from tests.data.test_loveda import official, stub, tile
from tests.helpers import evaluate


def labelled(tmp_path, selection="urban", synthetic=None, complete=True):
    data = LoveDA(str(official(tmp_path / "real")), train_domain="urban")
    chosen_on = LoveDA(str(tmp_path / "real"), domain=selection).split("val")
    seen = [describe_seen(data, data.fitting_split("train"), "training"), describe_seen(data, chosen_on, "selection")]
    if synthetic:
        tile(tmp_path / "made" / synthetic, 1, [3, 5])
        data.options = DataOptions(synthetic={"root": str(tmp_path / "made"), "domain": "all"})
        pairs = synthetic_items(data, data.fitting_split("train"))
        seen.append(describe_seen(data, Split("train", pairs, 1), "training"))
    slices = {"domain": {"rural": {}, "urban": {}}}
    assess_leakage({"complete": complete, "seen": seen}, data, replace(chosen_on, items=[]), [], slices)
    return slices["domain"]


@pytest.mark.parametrize("synthetic", [None, "Urban"])
def test_the_unseen_domain_is_cross_domain(tmp_path, synthetic):
    slices = labelled(tmp_path, synthetic=synthetic)
    assert [own["relation"] for own in slices.values()] == ["cross_domain", "in_domain"]
    assert slices["rural"]["label"] == "Urban to Rural (cross-domain)"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"selection": "all"}, "chosen on Rural"),
        ({"synthetic": "Rural"}, "saw synthetic Rural pairs"),
        ({"synthetic": "batch1"}, "unknown domain"),
    ],
)
def test_any_sight_of_the_target_domain_is_said(tmp_path, settings, words):
    rural = labelled(tmp_path, **settings)["rural"]
    assert rural["relation"] == "partly_seen"
    assert words in rural["label"]


def test_an_incomplete_history_labels_nothing(tmp_path):
    assert labelled(tmp_path, complete=False) == {"rural": {}, "urban": {}}


def test_labels_follow_the_weights_and_not_the_override(tmp_path):
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", "dataset.train_domain=urban", *stub()]
    assert "label" not in evaluate(tmp_path / "a", *data)["slices"]["domain"]["rural"]
    slices = evaluate(tmp_path / "b", *data, "model.trained_on=[loveda:rural]")["slices"]["domain"]
    assert slices["urban"]["label"] == "Rural to Urban (cross-domain)"


def test_weights_declared_for_all_domains_are_not_cross_domain(tmp_path):
    data = ["dataset=loveda", f"dataset.root={official(tmp_path / 'data')}", *stub()]
    slices = evaluate(tmp_path / "run", *data, "model.trained_on=[loveda:all]")["slices"]["domain"]
    assert not any("relation" in own for own in slices.values())


@pytest.mark.parametrize(
    ("dataset", "domains", "images", "relation"),
    [
        ("ade20k", [], [], "cross_domain"),
        ("tiles", [], ["scored"], "partly_seen"),
        ("tiles", ["Rural"], [], "partly_seen"),
        ("folder", [], [], "partly_seen"),
        ("loveda", ["(missing)"], [], "partly_seen"),
    ],
)
def test_an_earlier_training_can_have_seen_the_target_domain(tmp_path, dataset, domains, images, relation):
    data = LoveDA(str(official(tmp_path)), train_domain="urban")
    earlier = {"dataset": dataset, "role": "training", "ids": [], "images": images, "tags": {"domain": domains}}
    history = {"complete": True, "seen": [earlier, describe_seen(data, data.fitting_split("train"), "training")]}
    records = [{"id": "2522", "tags": {"domain": "rural"}, "digests": {"image": "scored"}}]
    slices = {"domain": {"rural": {}}}
    assess_leakage(history, data, data.split(), records, slices)
    assert (slices["domain"]["rural"]["relation"], slices["domain"]["rural"]["trained_on"]) == (relation, ["urban"])
