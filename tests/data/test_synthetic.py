import pytest

from segharness.data.folder import FolderData
from segharness.data.loveda import LoveDA
from segharness.data.options import DataOptions
from segharness.data.synthetic import synthetic_items
from segharness.errors import UserError
from tests.data.test_loveda import official, tile
from tests.helpers import warning_texts
from tests.parquet import disconnect, hub_in_this_process, write_parquet


@pytest.fixture
def root(tmp_path):
    official(tmp_path / "real")
    for number in range(6):
        tile(tmp_path / "made", number, [3, 5], "images", "masks")
    rows = [f"images/{number}.png,{'Urban' if number < 2 else 'Rural'}" for number in range(6)]
    (tmp_path / "made/metadata.csv").write_text("\n".join(["image_file_name,Domain", *rows]))
    return tmp_path


def mixed(folder, train_domain="all", **options):
    data = LoveDA(str(folder / "real"), train_domain=train_domain)
    data.options = DataOptions(synthetic={"root": str(folder / "made"), **options})
    return data, synthetic_items(data, data.fitting_split("train"))


def numbers(items):
    return [int(item.id[-1]) for item in items]


def test_pairs_load_like_real_samples_and_stay_out_of_every_split(root):
    data, items = mixed(root)
    assert [data.load(item).truth.tolist() for item in items] == [[[2, 4]]] * 6
    real = {item.id for split in ("train", "val", "test") for item in data.split(split).items}
    assert "0" in real
    assert len(real) == 6
    assert not real & {item.id for item in items}


def test_counts_are_nested_and_a_ratio_counts_real_images(root):
    picks = [set(numbers(mixed(root, count=count)[1])) for count in range(7)]
    assert [len(pick) for pick in picks] == [*range(7)]
    assert all(picks[count] < picks[count + 1] for count in range(6))
    assert set(numbers(mixed(root, ratio=1.5)[1])) == picks[3]
    assert any(set(numbers(mixed(root, count=3, seed=seed)[1])) != picks[3] for seed in (1, 2))


def test_the_domain_follows_the_real_training_images_unless_it_is_given(root):
    assert numbers(mixed(root, "urban")[1]) == [0, 1]
    assert numbers(mixed(root, "urban", domain="Rural")[1]) == [2, 3, 4, 5]
    assert len(mixed(root, "urban", domain="all")[1]) == 6


def test_folders_named_for_a_domain_give_it(root):
    for domain in ("Urban", "Rural"):
        tile(root / "tree/Train" / domain, 7)
    assert [(i.id, i.tags) for i in mixed(root, "urban", root=str(root / "tree"))[1]] == [
        ("synthetic:Train/Urban/7", {"domain": "urban"})
    ]


def as_parquet(root):
    images, masks = ([root / "made" / kind / f"{number}.png" for number in range(6)] for kind in ("images", "masks"))
    shard = root / "hub/data/train-00000-of-00001.parquet"
    write_parquet(shard, image=images, mask=masks, domain=["Urban"] * 2 + ["Rural"] * 4)
    (root / "hub/README.md").write_text("Pairs.")
    return root / "hub"


def test_a_parquet_dataset_gives_the_same_pairs_as_its_folder(root, monkeypatch):
    with hub_in_this_process("owner/parquet", as_parquet(root), root / "cache", monkeypatch) as hub:
        data, items = mixed(root, "rural", root=None, name="owner/parquet", count=3)
        disconnect(hub)
        offline = mixed(root, "rural", root=None, name="owner/parquet", count=3)[1]
    assert numbers(items) == numbers(offline) == [3, 4, 5]  # as version 0.1 draws them
    assert [(i.id, i.tags) for i in items] == [(i.id, i.tags) for i in mixed(root, "rural", count=3)[1]]
    assert data.load(items[0]).truth.tolist() == [[2, 4]]
    with pytest.raises(UserError, match=r"dataset\.synthetic\.mask_column"):
        mixed(root, root=str(root / "hub"), mask_column="label")


def test_a_dataset_without_domains_takes_every_pair(root):
    data = FolderData(list("abcdefgh"), *(str(root / "real/Train/Rural" / f"{k}_png") for k in ("images", "masks")))
    data.own_splits, data.options = frozenset({"train", "val"}), DataOptions(synthetic={"root": str(root / "made")})
    assert len(synthetic_items(data, data.fitting_split("train"))) == 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"count": 7}, "asks for 7 pairs"),
        ({"count": 1, "ratio": 1}, "not both"),
        ({"root": None, "count": 1}, "where the synthetic pairs are"),
        ({"domain": "coastal"}, "one of: rural, urban"),
        ({"domain": "urban", "domain_column": "place"}, "gives no domain"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(root, options, words):
    with pytest.raises(UserError, match=words):
        mixed(root, **options)


def test_an_image_without_its_mask_is_refused(root):
    (root / "made/masks/4.png").unlink()
    with pytest.raises(UserError, match=r"are unpaired: .*4\.png"):
        mixed(root)


def test_a_root_that_holds_the_real_data_draws_a_warning(root):
    with warning_texts() as warnings:
        mixed(root)
        assert not warnings
        mixed(root, root=str(root / "real/Train"))
    assert "holds real training images" in warnings[0]
