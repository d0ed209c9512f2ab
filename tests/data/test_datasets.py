import json
import shutil
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segharness.data.coralscapes import LABELS, Coralscapes
from segharness.data.folder import FolderData
from segharness.data.formats.metadata import add_metadata, read_table
from segharness.data.loading import shard_batches
from segharness.data.options import DataOptions
from segharness.data.sample import Item
from segharness.data.splits import hold_out
from segharness.data.user_labels import read_class_file
from segharness.errors import UserError
from tests.helpers import evaluate, save, warning_texts


def ids(data, split=None):
    return [item.id for item in data.split(split).items]


def test_the_class_table_is_the_official_one(shared_data):
    values, colours = (json.loads((shared_data / f"coralscapes/{n}.json").read_text()) for n in ("classes", "colors"))
    assert dict(zip(LABELS.names, LABELS.values, strict=True)) == values
    assert dict(zip(LABELS.names, map(list, LABELS.colours), strict=True)) == colours


def test_a_root_one_level_too_high_and_every_name_of_the_validation_split_work(reef):
    assert ids(Coralscapes(str(reef.parent)), "validation") == ids(Coralscapes(str(reef)), "valid") != []


def test_a_later_release_of_coralscapes_is_refused(reef, tmp_path):
    root = shutil.copytree(reef, tmp_path / "v2")
    (root / "classes.json").write_text(json.dumps({"sand": 1, "seagrass": 2}))
    with pytest.raises(UserError, match="not the 39-class release"):
        Coralscapes(str(root))


def test_folders_pair_through_clutter_accents_links_and_suffixes(tmp_path):
    save(tmp_path / "elsewhere" / f"{unicodedata.normalize('NFD', 'récif 1')}.JPG", [0])
    (tmp_path / "images").mkdir()
    (tmp_path / "images/海").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "images")
    save(tmp_path / "masks/海/récif 1_mask.png", [1])
    for name in ("masks/.DS_Store", "masks/海/._récif 1_mask.png", "masks/Thumbs.db", "images/__MACOSX/a.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("clutter")
    data = FolderData(["a", "b"], str(tmp_path / "images"), str(tmp_path / "masks"), mask_suffix="_mask")
    (item,) = data.split().items
    assert (item.id, data.load(item).truth.tolist()) == ("海/récif 1", [[1]])


def test_images_and_masks_may_share_a_folder(tmp_path):
    save(tmp_path / "a.png", [9])
    save(tmp_path / "a_mask.png", [1])
    (item,) = FolderData(["a", "b"], str(tmp_path), str(tmp_path), mask_suffix="_mask").split().items
    assert (item.image.name, item.truth.name) == ("a.png", "a_mask.png")


@pytest.mark.parametrize(
    "content",
    [
        b"id,depth\na,deep\nb,r\xc3\xa9cif\n",
        b"\xef\xbb\xbfID;depth\r\n\r\na;deep\r\nb;r\xc3\xa9cif\r\n;\r\n",
        b'Survey 2024\nfile_name, depth,\n"a" , deep,\nb,r\xe9cif,',
        "id,depth\na,deep\nb,re\u0301cif".encode(),
        "depth\tid\ndeep\ta\nrécif\tb\n".encode("utf-16"),
    ],
)
def test_metadata_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "facts.csv").write_bytes(content)
    assert read_table(tmp_path / "facts.csv") == {"a": {"depth": "deep"}, "b": {"depth": "récif"}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("key,depth\n0,1", "no header with an id column"),
        ("id,depth\n0,1\n0,2", "line 3 repeats the id 0"),
        ("id,depth\n0,1,5", "line 2 has more cells"),
        ("id,depth\n", "a header but no rows"),
        ("id,depth\nx,1", "No id in"),
        ("id,depht\n0,1", "Did you mean depht"),
    ],
)
def test_unclear_metadata_is_refused(tmp_path, content, words):
    save(tmp_path / "masks/0.png", [0])
    (tmp_path / "facts.csv").write_text(content)
    data = FolderData(["a"], masks=str(tmp_path / "masks"))
    data.options = DataOptions(metadata=str(tmp_path / "facts.csv"), group="depth")
    with pytest.raises(UserError, match=words):
        data.split()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text('id,;"\n\r\t a{}[]:1\0', max_size=30).map(str.encode) | st.binary(max_size=20))
def test_any_text_file_gives_a_result_or_our_error(tmp_path_factory, content):
    for name, reader in [("a.csv", read_table), ("a.txt", read_class_file), ("a.json", read_class_file)]:
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(content)
        try:
            outcome = reader(path)
        except UserError as error:
            outcome = str(error)
        assert name in outcome if isinstance(outcome, str) else isinstance(outcome, dict | tuple)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffroad\r\n\r\nforêt \r\n"),
        ("a.json", '{"forêt": 1, "road": 0}'),
        ("a.TXT", "road\rfore\u0302t"),
        ("a.json", '{"fore\u0302t ": 1.0, "road": "0"}'),
        ("a.json", '{"1": "forêt", "0": "road"}'),
    ],
)
def test_classes_come_from_a_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert FolderData(str(tmp_path / name)).labels.names == ("road", "forêt")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 30), st.integers(1, 5), st.integers(1, 8))
def test_every_sample_goes_to_exactly_one_rank_and_every_rank_has_a_batch(size, batch_size, ranks):
    shards = [shard_batches(size, batch_size, rank, ranks) for rank in range(ranks)]
    assert all(shards)
    assert sorted(index for shard in shards for batch in shard for index in batch) == list(range(size))


def test_the_hold_out_is_seeded_and_keeps_groups_whole():
    items = [Item(str(number), None, None, {"site": f"s{number % 10}"}) for number in range(100)]
    by_site = hold_out(items, 0.2, 0, "site")
    assert len(by_site["val"]) == len(hold_out(items, 0.2, 0, None)["val"]) == 20
    assert not {item.tags["site"] for item in by_site["val"]} & {item.tags["site"] for item in by_site["train"]}
    assert by_site == hold_out(items, 0.2, 0, "site") != hold_out(items, 0.2, 1, "site")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "\n", "names no class"),
        ("a.json", "", "is empty"),
        ("a.json", '{"road": 1, "water": null}', "'water' with None"),
        ("a.json", '{"road": 1.5, "water": 2}', "'road' with 1.5"),
    ],
)
def test_a_faulty_class_file_is_named_with_its_fault(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{words}"):
        FolderData(str(tmp_path / name))


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [("North", "north.", True), ("12", "12.0", True), ("1,5", "1.5", True), ("12", "1_2", False), ("a", "b", False)],
)
def test_two_spellings_of_one_value_stay_apart_and_draw_a_warning(tmp_path, first, second, alike):
    (tmp_path / "facts.csv").write_text(f"id;site\n0;{first}\n1;{second}")
    with warning_texts() as warnings:
        items = add_metadata([Item(key, None, None) for key in "01"], tmp_path / "facts.csv")
    assert [item.tags["site"] for item in items] == [first, second]
    assert len(warnings) == alike


@pytest.fixture
def own(tmp_path):
    for name in "ab":
        save(tmp_path / "data/images" / f"{name}.png", [9])
        save(tmp_path / "data/masks" / f"{name}.png", [1])
    return tmp_path / "data"


def folder(images, masks):
    return FolderData(["a", "b"], str(images), str(masks))


def pairs(data):
    return [(item.id, item.image.path.parent.name, item.truth.path.parent.name) for item in data.split().items]


PAIRS = [("a", "images", "masks"), ("b", "images", "masks")]


def test_a_folder_one_level_too_high_is_found_where_only_one_fits(own):
    with warning_texts() as warnings:
        assert pairs(folder(own, own / "masks")) == pairs(folder(own / "images", own)) == PAIRS
    assert "its subfolder images is read" in warnings[0]
    with pytest.raises(UserError, match="are one folder"):
        folder(own, own).split()
    shutil.copytree(own / "images", own / "depth")
    with pytest.raises(UserError, match=r"one folder level too high.*depth, images"):
        folder(own, own / "masks").split()


def test_masks_within_the_folder_of_images_are_not_images(own):
    assert pairs(folder(own / "images", (own / "masks").rename(own / "images/masks"))) == PAIRS


def test_a_tilde_is_the_home_folder(own, monkeypatch):
    monkeypatch.setenv("HOME", str(own))
    assert pairs(folder("~/images", "~/masks")) == PAIRS
    with pytest.raises(UserError, match="does not exist"):
        folder("~no such user/images", "~/masks").split()


def test_a_broken_link_is_named(own):
    (own / "images/a.png").unlink()
    (own / "images/a.png").symlink_to(own / "gone.png")
    (own / "images/more").symlink_to(own / "unmounted")
    (own / "images/itself").symlink_to(own / "images/itself")
    data = folder(own / "images", own / "masks")
    with warning_texts() as warnings:
        assert pairs(data) == PAIRS
    assert [warning.partition(" is a broken link")[0] for warning in warnings] == [
        str(own / "images" / name) for name in ("itself", "more")
    ]
    with pytest.raises(UserError, match=r"a\.png is a broken link to .*gone\.png"):
        data.load(data.split().items[0])


@pytest.mark.parametrize("call", ["os.scandir", "pathlib.Path.read_bytes", "pathlib.Path.is_dir"])
def test_a_file_or_folder_without_permission_is_named(own, monkeypatch, call):
    def deny(*_):
        raise PermissionError(13, "Permission denied")

    data = folder(own / "images", own / "masks")
    with monkeypatch.context() as patch:
        patch.setattr(call, deny)
        with pytest.raises(UserError, match=r"images.*Permission denied.*permissions"):
            data.load(data.split().items[0])


def test_a_read_only_root_is_scored_and_left_untouched(own, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in [own, *own.rglob("*")]}

    before, data = state(), ["dataset=folder", f"dataset.masks={own / 'masks'}", "dataset.classes=[a,b]"]
    for path in before:
        path.chmod(0o555)
    try:
        scored = evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={own / 'masks'}", "num_workers=0")
    finally:
        for path in before:
            path.chmod(0o755)
    assert scored["metrics"]["miou"] == 1
    assert state() == before
