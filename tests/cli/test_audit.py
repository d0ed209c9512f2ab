"""No false error on real data, and each kind of fault when it is planted in a copy."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from segharness.scores.similarity import nearest
from segharness.workflows.audit.findings import TITLES
from segharness.workflows.audit.near_duplicates import best_matches
from tests.helpers import CHECKOUT, run, save
from tests.manual import commands
from tests.parquet import write_coralscapes_parquet


def audit(folder, *overrides):
    outcome = run("audit", *overrides, f"output_dir={folder}")
    assert outcome.status in (0, 1), outcome.err
    found = json.loads((folder / "audit.json").read_text())
    assert outcome.status == (found["errors"] > 0) == bool(kinds(found))
    return found, outcome


def kinds(found, severity="error"):
    """Each kind of finding, with the ids that it names."""
    named = {}
    for finding in found["findings"]:
        if finding["severity"] == severity:
            named.setdefault(finding["kind"], []).append(finding["id"])
    return named


def folders(root, *splits):
    return [f"dataset.{split}.{kind}={root / split / kind}" for split in splits for kind in ("images", "masks")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        ("dataset=coralscapes dataset.root=@/coralscapes", {"train": 2, "val": 1, "test": 2}),
        ("dataset=loveda dataset.root=@/loveda", {"train": 16, "val": 8}),
        ("dataset=coco dataset.annotations=@/oyster_mushrooms/annotations.json", {"all": 41}),
        ("dataset=coco dataset.annotations=@/coco100/annotations.json", {"all": 100}),
        ("dataset=coco dataset.annotations=@/powder/annotations.json dataset.root=@/powder", {"all": 5}),
        ("dataset=coco dataset.root=@/roboflow_buildings", {"test": 24}),
        ("dataset=coco dataset.annotations=@/fruits/trainval.json dataset.root=@/fruits", {"all": 18}),
        ("dataset=yolo dataset.root=@/yolo_leaves", {"test": 12}),
        (
            "dataset=image_sets dataset.real=@/fruits dataset.generated=@/yolo_leaves dataset.limit=2",
            {"real": 2, "generated": 2},
        ),
    ],
)
def test_real_datasets_have_no_error(shared_data, tmp_path, overrides, sizes):
    found, _ = audit(tmp_path, *(word.replace("@", str(shared_data)) for word in overrides.split()), "examples=0")
    assert kinds(found) == {}
    assert {name: split["num_samples"] for name, split in found["splits"].items()} == sizes


@pytest.mark.slow
def test_every_fault_planted_in_real_tiles_is_listed_at_once(shared_data, tmp_path):
    root, tiles = tmp_path / "data", shared_data / "loveda/Train/Rural"

    def path(number, kind):
        return root / ("train" if number < 4 else "test") / kind / f"{number}.png"

    def pixels(number, kind):
        return np.array(Image.open(path(number, kind)))

    for number in range(16):
        for kind in ("images", "masks"):
            save(
                path(number, kind), Image.open(tiles / f"{kind}_png/{number}.png").reduce(4 if kind == "images" else 1)
            )
        save(path(number, "masks"), pixels(number, "masks")[::4, ::4])
    path(4, "images").write_bytes(path(4, "images").read_bytes()[:999])
    Image.open(path(4, "masks")).save(path(4, "masks"), "JPEG")
    path(5, "images").unlink()
    path(6, "masks").unlink()
    save(path(7, "masks"), pixels(7, "masks")[:200])
    save(path(8, "masks"), np.where(np.arange(256) < 30, 9, pixels(8, "masks"))[:200])
    save(path(9, "masks"), np.zeros((256, 256)))
    Image.open(path(0, "images")).save(path(10, "images"), "BMP")
    altered = Image.open(path(1, "images")).transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((200, 200))
    ImageEnhance.Brightness(altered).enhance(1.1).save(path(11, "images"), "JPEG", quality=75)
    save(path(11, "masks"), pixels(11, "masks")[:200, :200])
    next_frame = pixels(2, "images")
    next_frame[100:116, 100:116] = 255
    save(path(12, "images"), next_frame)
    shutil.copy(path(13, "images"), path(14, "images"))
    shutil.copy(path(13, "masks"), path(13, "masks").with_suffix(".tif"))
    for number in (3, 15):
        save(path(number, "images"), np.zeros((256, 256, 3)))
    rows = [f"{number},{'<b>farm' if number in (3, 15) else number // 4}" for number in range(16)]
    (root / "facts.csv").write_text("\n".join(["id,farm", *rows]))
    found, outcome = audit(
        tmp_path / "audit",
        *("dataset=folder", *folders(root, "train", "test"), "dataset.ignore=0"),
        "dataset.classes=[none,background,building,road,water,barren,forest,agriculture,snow]",
        *(f"dataset.metadata={root / 'facts.csv'}", "dataset.group=farm"),
    )
    assert kinds(found) == {
        "unreadable_image": ["4"],
        "unreadable_labels": ["4"],
        "unpaired": ["5", "6"],
        "repeated_id": [None],
        "size_mismatch": ["7", "8"],
        "unknown_values": ["8"],
        "shared_group": [None],
        "identical_images": ["10"],
        "near_identical_images": ["11"],
    }
    assert kinds(found, "warning") == {
        "similar_images": ["12"],
        "repeated_image": ["14"],
        "missing_class": [None, None],
        "empty_mask": ["9"],
        "blank_image": ["3", "15"],
    }
    page = (tmp_path / "audit/audit.html").read_text()
    for finding in found["findings"]:
        assert finding["message"] in outcome.out
        assert TITLES[finding["kind"]] in page
    assert "<b>farm" not in page
    assert len(re.findall('src="data:image', page)) == page.count("src=") > 15

    for shares, numbers in [(found["splits"]["train"], 4), (found["splits"]["train"]["slices"]["farm"]["0"], 3)]:
        counts = np.bincount(np.ravel([pixels(number, "masks") for number in range(numbers)]), minlength=9)
        assert [entry["share"] for entry in shares["classes"].values()] == pytest.approx(counts[1:] / counts[1:].sum())


def test_one_bad_annotation_hides_no_other(shared_data, tmp_path):
    content = json.loads((shared_data / "fruits/trainval.json").read_text())
    entries = content["annotations"]
    total, first = len(entries), entries[0]
    entries += [
        first,
        {**first, "category_id": first["category_id"] % 3 + 1},
        {**first, "segmentation": [[5, 5, 50, 5, 90, 5]]},
        {**first, "segmentation": [[5, 5, 6, 5, 6, 6, 5, 6]]},
        {**first, "segmentation": [[1, 2, 3]]},
        {**first, "segmentation": {"size": [600, 800], "counts": [1]}},
        {**first, "segmentation": []},
        {**first, "category_id": 99},
        {**first, "image_id": 999},
    ]
    content["images"][1]["file_name"] = "gone.jpg"
    content["images"][2]["height"] += 1
    (tmp_path / "coco.json").write_text(json.dumps(content))
    data = [f"dataset.annotations={tmp_path / 'coco.json'}", f"dataset.root={shared_data / 'fruits'}"]
    found, outcome = audit(tmp_path / "audit", "dataset=coco", *data)
    assert {kind: len(ids) for kind, ids in kinds(found).items()} == {
        "unpaired": 1,
        "size_mismatch": 1,
        "bad_annotation": 5,
        "degenerate_instance": 1,
        "duplicate_instance": 1,
    }
    assert {"tiny_instance", "overlapping_instance"} <= set(kinds(found, "warning"))
    assert all(f"annotations[{number}]" in outcome.out for number in range(total, total + 9))
    assert sum(entry["amount"] for entry in found["splits"]["all"]["classes"].values()) == total + 4


def test_one_bad_yolo_row_hides_no_other(shared_data, tmp_path):
    root = shutil.copytree(shared_data / "yolo_leaves", tmp_path / "leaves", copy_function=shutil.copyfile)
    (root / "test/labels").chmod(0o755)
    first = min((root / "test/labels").iterdir())
    row = first.read_text().splitlines()[0]
    first.write_text("\n".join([row, "9 0 0 1 0 1 1", "0 0.5 0.5 0.1 0.1", row]))
    (root / "test/labels/stray.txt").write_text(row)
    found, _ = audit(tmp_path / "audit", "dataset=yolo", f"dataset.root={root}", "examples=0")
    assert kinds(found) == {"unpaired": [None], "bad_annotation": [first.stem] * 2, "duplicate_instance": [first.stem]}


def test_a_site_in_two_splits_is_an_error_and_one_split_can_be_chosen(reef, tmp_path):
    root = shutil.copytree(reef, tmp_path / "reef")
    for kind in ("leftImg8bit", "gtFine"):
        frame = min((root / kind / "train").rglob("*.png"))
        frame.rename(root / kind / "test" / frame.name)
    data = ["dataset=coralscapes", f"dataset.root={root}", "examples=0"]
    found, outcome = audit(tmp_path / "all", *data)
    assert kinds(found) == {"shared_group": [None]}
    assert "is in train (2 images) and test (1 image)" in outcome.out
    found, _ = audit(tmp_path / "one", *data, "dataset.split=validation", "dataset.limit=1")
    assert (list(found["splits"]), found["partial"], found["errors"]) == (["val"], True, 0)


def test_the_mushroom_benchmarks_are_audited_from_parquet_and_from_an_export(tmp_path):
    synthetic = draw_synthetic_beds(tmp_path / "synwbm", count=4, size=48)
    found, _ = audit(tmp_path / "first", "dataset=synwbm", f"dataset.root={synthetic}", "examples=1")
    assert (found["errors"], set(found["splits"]["all"]["slices"]["source"])) == (0, {"blender", "sdxl"})
    real = draw_real_beds(tmp_path / "m18k", count=2, size=(48, 64))
    found, _ = audit(tmp_path / "second", "dataset=m18k", f"dataset.root={real}", "examples=1")
    assert (found["errors"], found["labels"]["names"]) == (0, ["WB"])


def test_an_absent_split_of_a_snapshot_is_no_error_but_an_absent_shard_is(reef, tmp_path):
    write_coralscapes_parquet(reef, tmp_path / "snapshot")
    for shard in [*(tmp_path / "snapshot").rglob("validation-*"), min((tmp_path / "snapshot").rglob("train-*"))]:
        shard.unlink()
    found, _ = audit(tmp_path / "audit", "dataset=coralscapes", f"dataset.root={tmp_path / 'snapshot'}", "examples=0")
    assert (found["absent_splits"], list(found["splits"]), list(kinds(found))) == (
        ["val"],
        ["test"],
        ["unreadable_split"],
    )


def test_a_split_that_cannot_be_listed_hides_no_other(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    save(tmp_path / "train/masks/a.png", [0, 255])
    Image.new("L", (2, 1)).save(save(tmp_path / "train/images/a.jpg", [0]), exif=exif)
    data = ["dataset=folder", "dataset.classes=[a,b]", *folders(tmp_path, "train", "test"), "dataset.metadata=none.csv"]
    found, _ = audit(tmp_path / "audit", *data)
    assert set(kinds(found)) == {"unreadable_split", "bad_metadata", "foreground_ignored"}
    assert kinds(found, "warning")["turned_image"] == ["a"]


def test_a_wrong_command_ends_in_status_2_and_a_finished_audit_stays(reef, tmp_path):
    data, output = ["dataset=coralscapes", f"dataset.root={reef}"], f"output_dir={tmp_path}"
    run("audit", output).refused("Choose a dataset")
    run("audit", "dataset=folder", "dataset.classes=[a]", output).refused("dataset.masks")
    run("audit", "dataset=folder", "dataset.classes=[a]", "dataset.masks=nowhere", output).refused("does not exist")
    run("audit", *data, "-m", output).refused("--multirun")
    found, _ = audit(tmp_path, *data, "model=unet", "examples=0")
    assert (found["format_version"], found["errors"]) == (1, 0)
    before = (tmp_path / "audit.json").read_bytes()
    run("audit", *data, "dataset.limit=1", output).refused("never overwritten")
    assert (tmp_path / "audit.json").read_bytes() == before


def test_the_manual_s_commands_run_and_it_lists_every_kind(reef, tmp_path, monkeypatch):
    page = CHECKOUT / "docs/audit.md"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DIR").symlink_to(reef)
    save(tmp_path / "IMAGES/a.png", [5, 9])
    save(tmp_path / "MASKS/a.png", [0, 1])
    for command in commands(page):
        run(*command).ok()
    assert len(list(tmp_path.glob("runs/audit-*/audit.html"))) == len(commands(page)) == 2
    assert all(f"`{kind}`" in page.read_text() for kind in TITLES)


def test_the_search_of_a_large_set_finds_what_the_plain_search_finds():
    rng = np.random.default_rng(0)
    among, signatures = (rng.standard_normal((size, 32, 32), np.float32) for size in (5000, 120))
    for row in range(100):
        copy = among[row * 50] + signatures[row] * row / 100
        signatures[row] = np.rot90(copy[::-1] if row % 3 else copy, row)
    found, similarity = nearest(signatures, among)
    rows = np.flatnonzero(similarity >= 0.8)
    matches = best_matches(signatures, among, 0.8)
    assert 60 < len(rows) < 100
    assert [match[:2] for match in matches] == list(zip(rows, found[rows], strict=True))
    assert [match[2] for match in matches] == pytest.approx(similarity[rows], abs=1e-5)


@pytest.mark.parametrize("split", ["null", "test"])
def test_a_damaged_only_file_is_an_error_of_the_data_and_a_missing_one_of_the_command(tmp_path, split):
    data = ["dataset=coco", f"dataset.annotations={tmp_path / 'coco.json'}", f"dataset.split={split}"]
    run("audit", *data, f"output_dir={tmp_path / 'none'}").refused("coco.json")
    (tmp_path / "coco.json").write_text('{"images": [{"id": 1')
    found, outcome = audit(tmp_path / "audit", *data)
    assert (outcome.status, list(kinds(found))) == (1, ["unreadable_split"])
    assert "coco.json" in (tmp_path / "audit/audit.html").read_text()


def test_a_damaged_only_shard_is_an_error_of_the_data(tmp_path):
    (tmp_path / "test-00000-of-00001.parquet").write_bytes(b"PAR1 cut short")
    found, _ = audit(tmp_path / "audit", "dataset=coralscapes", f"dataset.root={tmp_path}")
    assert list(kinds(found)) == ["unreadable_split"]


def test_a_held_out_split_without_its_groups_is_still_audited(tmp_path):
    for name in "abc":
        save(tmp_path / f"masks/{name}.png", [0, 1])
    data = ["dataset=folder", "dataset.classes=[a,b]", f"dataset.masks={tmp_path / 'masks'}", "dataset.group=farm"]
    assert list(kinds(audit(tmp_path / "audit", *data, "dataset.split=val")[0])) == ["bad_metadata"]
