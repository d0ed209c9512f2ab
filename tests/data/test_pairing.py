"""Every file on both sides is scored, refused or warned of."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segharness.data.folder import FolderData
from segharness.errors import UserError
from segharness.inference.saved_masks import SavedMasks
from tests.cli.test_audit import audit, kinds
from tests.data.test_loveda import official
from tests.helpers import evaluate, run, save, saved_masks, warning_texts
from tests.scenes import coco, entry, exactly, grid, predictions, saved, square, write
from tests.stubs import oracle_data, own_model

MASK = [0, 1]
SITE_A, SITE_B = ([f"{site}/{number}" for number in (1, 2, 3)] for site in ("siteA", "siteB"))


def files(folder, names, pixels=MASK):
    for name in names:
        save(folder / f"{name}.png", pixels)
    return folder


def job(root, masks, predicted):
    data = ["dataset=folder", "dataset.classes=[a,b]", f"dataset.masks={files(root / 'masks', masks)}"]
    return [*data, *predictions(files(root / "predicted", predicted))]


def warnings_of(root, *overrides):
    """Without the one that every limited run has."""
    return [warning for warning in evaluate(root / "run", *overrides)["warnings"] if "partial result" not in warning]


def refusal(root, *overrides):
    return run("evaluate", *overrides, f"output_dir={root / 'refused'}")


def test_predictions_in_a_folder_of_another_name_are_paired_with_a_warning(tmp_path):
    (warning,) = warnings_of(tmp_path, *job(tmp_path, SITE_A, SITE_B))
    assert f"3 in {tmp_path / 'predicted/siteB'} with samples in siteA" in warning


@pytest.mark.parametrize(
    ("masks", "predicted", "more"),
    [(SITE_A + SITE_B, SITE_B, ["dataset.limit=3"]), ([*SITE_A, "siteB/4"], [*SITE_B, "siteB/4"], [])],
    ids=["past the limit", "scored too"],
)
def test_predictions_in_another_of_the_dataset_s_folders_are_refused(tmp_path, masks, predicted, more):
    refusal(tmp_path, *job(tmp_path, masks, predicted), *more).refused("siteB/1.png", "siteA/1", "another of")


@pytest.mark.parametrize(("ours", "theirs"), [(SITE_A, SITE_B), ("123", ["val/1", "val/2", "val/3"])])
def test_predictions_for_namesakes_in_another_split_are_refused(tmp_path, ours, theirs):
    other = files(tmp_path / "val", [name.removeprefix("val/") for name in theirs])
    refusal(tmp_path, *job(tmp_path, ours, theirs), f"dataset.val.masks={other}").refused("another of")


def test_predictions_named_for_a_folder_beside_the_labels_draw_a_warning(tmp_path):
    overrides = [*job(tmp_path, SITE_A + SITE_B, SITE_B), f"dataset.masks={tmp_path / 'masks/siteA'}"]
    (warning,) = warnings_of(tmp_path, *overrides)
    assert f"siteB with samples in {tmp_path / 'masks/siteA'}" in warning


@pytest.mark.parametrize(
    ("masks", "predicted"),
    [
        (SITE_A, "123"),
        (SITE_A, SITE_A),
        (["siteA/1"], ["run/siteA/1"]),
        (["2020/siteA/1"], ["siteA/1"]),
        ("1", ["run/1"]),
    ],
)
def test_flat_and_agreeing_folders_draw_no_warning(tmp_path, masks, predicted):
    assert warnings_of(tmp_path, *job(tmp_path, masks, predicted)) == []


def test_predictions_without_a_sample_are_counted_and_named(tmp_path):
    (warning,) = warnings_of(tmp_path, *job(tmp_path, SITE_A, [*SITE_A, *SITE_B, "x"]))
    assert "4 files without a sample: siteB/1.png, siteB/2.png, siteB/3.png and 1 more" in warning


def test_a_missing_prediction_is_named_with_the_files_that_are_left_over(tmp_path):
    outcome = refusal(tmp_path, *job(tmp_path, "12", ["1", "2_pred"]))
    outcome.refused("no prediction for 1 of 2 samples: 2", "1 file without a sample: 2_pred.png")


def test_predictions_past_the_limit_held_out_or_of_another_split_are_no_strays(tmp_path):
    overrides = [*job(tmp_path, "12345", [*"123456", "train/7"]), f"dataset.test.masks={files(tmp_path / 'test', '6')}"]
    for number, more in enumerate([[], ["dataset.split=val"], ["dataset.split=train", "dataset.limit=1"]]):
        assert not [w for w in warnings_of(tmp_path / str(number), *overrides, *more) if "without a sample" in w]


def test_loveda_s_ids_tell_other_splits_and_domains_from_strays(tmp_path):
    official(tmp_path / "loveda")
    predicted = files(tmp_path / "predicted", [0, 2522, 2523, 3514, 4191], [1, 1, 2, 3, 4, 5, 6, 7])
    overrides = ["dataset=loveda", f"dataset.root={tmp_path / 'loveda'}", "dataset.domain=rural"]
    said = warnings_of(tmp_path, *overrides, *predictions(predicted))
    assert any("1 file without a sample: 2523.png." in warning for warning in said)


def test_coralscapes_labels_alone_pair_with_predictions_and_metadata_named_like_the_images(reef, tmp_path):
    shutil.copytree(reef / "gtFine", tmp_path / "labels/gtFine")
    (tmp_path / "predicted").mkdir()
    names = {mask: mask.name.replace("gtFine", "leftImg8bit") for mask in (reef / "gtFine").rglob("*.png")}
    for mask, name in names.items():
        shutil.copy(mask, tmp_path / "predicted" / name)
    (tmp_path / "facts.csv").write_text("\n".join(["file_name,depth", *(f"{name},deep" for name in names.values())]))
    data = ["dataset=coralscapes", f"dataset.root={tmp_path / 'labels'}", f"dataset.metadata={tmp_path / 'facts.csv'}"]
    results = evaluate(tmp_path / "run", *data, *predictions(tmp_path / "predicted"))
    assert (results["metrics"]["miou"], results["slices"]["depth"]["deep"]["num_samples"]) == (1, 6)
    assert not any("without a sample" in warning for warning in results["warnings"])


def test_the_image_suffix_names_predictions_where_there_are_no_images(tmp_path):
    assert warnings_of(tmp_path, *job(tmp_path, "12", ["1_rgb", "2_rgb"]), "dataset.image_suffix=_rgb") == []


def test_files_that_a_suffix_passes_over_are_named_unless_they_are_a_sample_s(tmp_path):
    overrides = job(tmp_path, ["1_mask", "1_colour", "10", "2_Mask"], "1")
    (warning,) = warnings_of(tmp_path, *overrides, "dataset.mask_suffix=_mask")
    assert "dataset.mask_suffix=_mask leaves out 2 files" in warning
    assert "1_colour" not in warning


def test_masks_without_an_image_are_scored_with_a_warning(tmp_path):
    overrides = [*job(tmp_path, "12345", "12345"), f"dataset.images={files(tmp_path / 'images', '1')}"]
    results = evaluate(tmp_path / "run", *overrides)
    warning, _ = results["warnings"]
    assert (results["num_samples"], results["warning_codes"]) == (5, ["unpaired_files", "small_sample"])
    assert f"4 label files without an image: {tmp_path / 'masks/2.png'}" in warning
    files(tmp_path / "images", "9")
    refusal(tmp_path, *overrides).refused("1 image without labels", "9.png", "4 label files without an image", "2.png")


def test_a_folder_of_images_that_holds_none_draws_a_warning(tmp_path):
    (tmp_path / "images").mkdir()
    (warning,) = warnings_of(tmp_path, *job(tmp_path, "1", "1"), f"dataset.images={tmp_path / 'images'}")
    assert f"dataset.images={tmp_path / 'images'} holds no image" in warning


NAMES = st.sets(
    st.sampled_from([f"{folder}{stem}" for folder in ("", "p/", "q/", "p/q/") for stem in "12"]), min_size=1
)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(NAMES, NAMES)
def test_a_pairing_without_a_word_uses_each_file_once_and_never_crosses_folders(tmp_path_factory, masks, predicted):
    root = tmp_path_factory.mktemp("pairing")
    for path in [*(root / "masks" / name for name in masks), *(root / "predicted" / name for name in predicted)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".png").write_text(path.relative_to(root).as_posix().partition("/")[2])
    data = FolderData(["a", "b"], masks=str(root / "masks"))
    masks_on_disk, items = SavedMasks(str(root / "predicted"), data), data.split().items
    try:
        with warning_texts() as warnings:
            masks_on_disk.check(items)
    except UserError:
        assert not masks <= predicted
        return
    taken = {item.id: masks_on_disk.content(item).decode() for item in items}
    assert len(set(taken.values())) == len(masks)
    if not warnings:
        assert set(taken.values()) == predicted
        assert not any({key[:-1], name[:-1]} == {"p/", "q/"} for key, name in taken.items())


@pytest.mark.slow
@pytest.mark.parametrize("covered", [50, 0])
def test_images_with_objects_and_no_result_are_counted(shared_data, tmp_path, covered):
    folder = shared_data / "coco100"
    content, results = (json.loads((folder / f"{name}.json").read_text()) for name in ("annotations", "results_segm"))
    kept = {image["id"] for image in content["images"][:covered]}
    results = [result for result in results if result["image_id"] in kept]
    answered = {result["image_id"] for result in results}
    missed = [a["image_id"] for a in content["annotations"] if not a["iscrowd"] and a["image_id"] not in answered]
    (warning,) = [w for w in warnings_of(tmp_path, *saved(tmp_path, content, results)) if "no result for" in w]
    assert f"no result for {len(set(missed))} images with objects, of the 100" in warning
    assert f"{len(missed)} missed objects" in warning


def test_images_that_are_empty_all_crowd_or_past_the_limit_need_no_result(tmp_path):
    objects = [entry(square(0, 0)), entry(square(0, 0), image=3, iscrowd=1), *(entry(m, image=4) for m in grid(5))]
    content = coco(objects, images=(1, 2, 3, 4))
    assert warnings_of(tmp_path, *saved(tmp_path, content, exactly(content)[:1]), "dataset.limit=3") == []


@pytest.mark.parametrize("dataset", ["yolo", "instance_masks"])
def test_every_instance_dataset_counts_the_images_that_results_leave_out(tmp_path, dataset):
    files(tmp_path / "images", "ab")
    (tmp_path / "data.yaml").write_text("names: [cap]\ntest: images")
    for name in "ab":
        save(tmp_path / f"labels/{name}.png", [0, int(name == "a")])
        (tmp_path / f"labels/{name}.txt").write_text("0 0 0 1 0 1 1 0 1" if name == "a" else "")
    source = f"dataset.root={tmp_path}" if dataset == "yolo" else f"dataset.masks={tmp_path / 'labels'}"
    said = warnings_of(tmp_path, f"dataset={dataset}", source, *predictions(write(tmp_path / "found.json", [])))
    assert "no result for 1 image with objects, of the 2 being scored: a." in said[0]


def test_unpaired_yolo_files_are_counted_on_both_sides(tmp_path):
    files(tmp_path / "images", "ab")
    (tmp_path / "data.yaml").write_text("names: [cap]\ntest: images")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/c.txt").write_text("")
    overrides = ["dataset=yolo", f"dataset.root={tmp_path}", *predictions(write(tmp_path / "found.json", []))]
    refusal(tmp_path, *overrides).refused("1 label file", "c.txt", "no label file for 2 images", "a.png")


def test_a_coco_file_and_its_folder_of_images_are_compared_both_ways(tmp_path):
    content = coco([entry(square(0, 0))], images=(1, 2))
    first, second = (image["file_name"].rpartition(".")[0] for image in content["images"])
    other_split = write(tmp_path / "val.json", coco([], images=(3,)))
    images = files(tmp_path / "images", [first, second.replace("2", "3"), "unlisted"])
    overrides = [*saved(tmp_path, content), f"dataset.root={images}", f"dataset.val.annotations={other_split}"]
    unlisted, imageless = warnings_of(tmp_path, *overrides)
    assert f"1 image that annotations.json does not list: {images / 'unlisted.png'}." in unlisted
    assert "1 label file without an image" in imageless
    assert second in imageless
    (images / f"{first}.png").unlink()
    (warning,) = warnings_of(tmp_path / "none", *overrides)
    assert "None of the images of annotations.json" in warning


@pytest.mark.slow
def test_one_class_cannot_lose_and_the_remedy_scores_the_background(tmp_path):
    truth = [[0, 0, 255, 255]]
    data = [*oracle_data(tmp_path, truth, [[0] * 4]), "dataset.classes=[building]"]
    results = evaluate(tmp_path / "run", *data, *own_model("Oracle", outputs=1))
    (warning,) = results["warnings"]
    assert (results["metrics"]["miou"], "score is meaningless" in warning) == (1, True)
    found, _ = audit(tmp_path / "audit", *data)
    assert [f["message"] for f in found["findings"] if f["kind"] == "single_class"] == [warning]
    assert "single_class" in kinds(found, "warning")
    remedy = warning.partition("that is ")[2].removesuffix(".").split()
    mended = evaluate(tmp_path / "mended", *data, *remedy, *own_model("Oracle"))
    assert (mended["metrics"]["miou"], mended["warnings"]) == (0.25, [])


@pytest.mark.parametrize(("truth", "more"), [([0, 1, 1], ["dataset.ignore=0"]), ([1, 1, 1], [])])
def test_so_cannot_the_one_class_that_ignoring_or_the_masks_leave(tmp_path, truth, more):
    overrides = [*saved_masks(tmp_path, [truth], [[1, 1, 1]], 2), *more]
    assert "predicting c1 everywhere gives an mIoU of 100" in warnings_of(tmp_path, *overrides)[0]
    assert "single_class" in kinds(audit(tmp_path / "audit", *overrides)[0], "warning")


@pytest.mark.slow
def test_training_hears_of_a_single_class_before_it_starts(tmp_path):
    data = [*oracle_data(tmp_path, np.zeros((3, 8, 8)), np.zeros((3, 8, 8))), "dataset.classes=[building]"]
    steps = ["trainer.max_steps=1", "batch_size=2", "logger=none", "examples=0"]
    said = run("train", *data, *own_model("Small", outputs=1), *steps, f"output_dir={tmp_path / 'run'}").ok().err
    assert said.index("score is meaningless") < said.index("Training for")


def test_labels_that_are_their_own_predictions_draw_a_warning(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "masks")
    (warning,) = warnings_of(tmp_path, *job(tmp_path, "12", "12"), f"model.path={tmp_path / 'link'}")
    assert "For 2 of 2 samples the prediction is the label file itself" in warning
