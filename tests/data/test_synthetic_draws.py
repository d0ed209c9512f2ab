"""Which synthetic pairs are drawn: from the Hub and from copies of it, for each domain, and on resuming."""

import shutil

import pytest
import yaml

from segharness.cli.config.stored_draw import with_stored_draw
from segharness.data.loveda import IDS, LoveDA
from segharness.data.options import DataOptions
from segharness.data.sample import Item, Split
from segharness.data.synthetic import synthetic_items
from segharness.errors import UserError
from tests.data.test_loveda import tile
from tests.helpers import run, save, warning_texts
from tests.parquet import COMMIT, disconnect, hub_in_this_process, write_parquet

HUB_ID = "buddhi19/SyntheticGenV5"
KINDS = ("images_png", "masks_png", "mask_rgb_png")


def write_pairs(root, rural, urban, write=lambda path: save(path, [3, 5])):
    """The layout of SyntheticGenV5, in which each domain counts its files from 0."""
    rows = ["image_file_name,mask_file_name,mask_rgb_file_name,domain,source_dataset"]
    for domain, size in [("Rural", rural), ("Urban", urban)]:
        for number in range(size):
            files = [f"{domain}/{kind}/{number:06}.png" for kind in KINDS]
            for file in files:
                write(root / "Train" / file)
            rows.append(",".join([*files, domain, "LoveDA"]))
    (root / "Train/metadata.csv").write_text("\n".join(rows))
    (root / "README.md").write_text("Pairs.")
    return root


def drawn(rural=4, urban=2, **options):
    """The pairs for that many real images of each domain, and the warnings."""
    data, domains = LoveDA(), ["rural"] * rural + ["urban"] * urban
    data.options = DataOptions(synthetic=options)
    real = [Item(str(number), None, None, {"domain": domain}) for number, domain in enumerate(domains)]
    with warning_texts() as warnings:
        return synthetic_items(data, Split("train", real, len(real))), warnings


def ids(**options):
    return [(item.id, item.tags["domain"]) for item in drawn(**options)[0]]


def by_domain(**options):
    domains = [domain for _, domain in ids(**options)]
    return domains.count("rural"), domains.count("urban")


@pytest.fixture
def copy(tmp_path):
    return write_pairs(tmp_path / "copy", rural=5, urban=6)


@pytest.fixture
def hub(copy, tmp_path, monkeypatch):
    with hub_in_this_process(HUB_ID, copy, tmp_path / "cache", monkeypatch) as server:
        yield server


def test_the_hub_its_cache_and_a_local_copy_give_the_same_pairs(hub, copy):
    local = ids(root=str(copy), count=5)
    assert local[0][0].startswith("synthetic:Train/Rural/00000")
    assert ids(name=HUB_ID, count=5) == local
    assert {file.parent.name for file in (copy.parent / "cache").rglob("*.png")} == {"images_png", "masks_png"}
    disconnect(hub)
    for revision in (None, COMMIT):
        items, warnings = drawn(name=HUB_ID, revision=revision, count=5)
        assert [(item.id, item.tags["domain"]) for item in items] == local
        assert warnings == [f"The Hub cannot be reached, so {HUB_ID} comes from the cache, at revision {COMMIT}."]
    assert LoveDA().load(items[0]).truth.tolist() == [[2, 4]]


def test_a_download_that_stopped_halfway_is_not_drawn_from(hub):
    hub.withheld |= {f"Train/Urban/{kind}/000005.png" for kind in KINDS}
    with pytest.raises(UserError, match=f"Could not read {HUB_ID}"):
        drawn(name=HUB_ID)
    disconnect(hub)
    with pytest.raises(UserError, match=r"only a part of .*dataset\.synthetic\.root=DIR"):
        drawn(name=HUB_ID)


def test_without_the_hub_or_a_cache_the_error_names_the_synthetic_key(hub):
    disconnect(hub)
    with pytest.raises(UserError, match=r"(?s)Could not fetch.*dataset\.synthetic\.root=DIR"):
        drawn(name=HUB_ID)


def test_a_local_copy_that_lacks_listed_pairs_draws_a_warning(copy):
    for kind in KINDS:
        (copy / f"Train/Urban/{kind}/000005.png").unlink()
    (warning,) = drawn(root=str(copy))[1]
    assert "lacks 1 image that metadata.csv lists: 000005" in warning


def test_unpaired_synthetic_files_are_counted_on_both_sides(copy):
    for file in ("masks_png/000000.png", "images_png/000001.png", "images_png/000002.png"):
        (copy / "Train/Rural" / file).unlink()
    with pytest.raises(UserError, match=r"1 image without labels.*000000.*2 label files without an image.*000002"):
        drawn(root=str(copy))


@pytest.mark.slow
def test_a_hub_dataset_is_read_through_its_columns_when_asked_or_when_names_do_not_pair(copy, tmp_path, monkeypatch):
    with hub_in_this_process("owner/asked", copy, tmp_path / "cache", monkeypatch):
        assert [key for key, _ in ids(name="owner/asked", layout="table")] == [f"synthetic:{n}" for n in range(11)]
    for kind, name in [("images", "photo"), ("masks", "drawn")]:
        save(tmp_path / f"odd/train/{kind}/{name}.png", [3, 5])
    rows = "image_file_name,mask_file_name,domain\nimages/photo.png,masks/drawn.png,Urban"
    (tmp_path / "odd/train/metadata.csv").write_text(rows)
    with hub_in_this_process("owner/odd", tmp_path / "odd", tmp_path / "cache", monkeypatch):
        (item,), _ = drawn(name="owner/odd")
    assert LoveDA().load(item).truth.tolist() == [[2, 4]]


def test_the_split_chooses_among_folders_that_are_named_for_one(hub, copy):
    tile(copy / "Val/Urban", 7)
    assert ids(name=HUB_ID, split="val") == ids(root=str(copy), split="val") == [("synthetic:Val/Urban/7", "urban")]
    assert len(ids(name=HUB_ID)) == 11
    items, (warning,) = drawn(root=str(copy))
    assert (len(items), "include those in Val/Urban" in warning) == (12, True)


def experiment(*overrides):
    outcome = run("train", "experiment=loveda_synthetic", "arm=synthetic", *overrides, "--cfg", "job")
    return yaml.safe_load(outcome.ok().out)["dataset"]["synthetic"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """As many pairs as SyntheticGenV5 has. Drawing reads none of them."""

    def touch(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    return write_pairs(tmp_path_factory.mktemp("whole"), 1555, 1766, touch)


@pytest.mark.slow
def test_the_study_draws_the_paper_s_number_of_pairs_for_each_domain(whole):
    options, sizes = experiment(f"dataset.synthetic.root={whole}"), {k: len(v) for k, v in IDS["train"].items()}
    assert by_domain(**sizes, **options) == (894, 1106)
    assert by_domain(**{**sizes, "rural": 0}, **options) == (0, 1106)
    assert by_domain(**{**sizes, "urban": 0}, **options) == (894, 0)


@pytest.mark.parametrize(
    ("typed", "number", "warned"),
    [("ratio=0.5", 3, 0), ("ratio=null", 11, 0), ("count=2 ratio=null", 2, 0), ("count=2", 2, 1)],
)
def test_a_count_or_one_ratio_replaces_the_study_s_own(copy, typed, number, warned):
    options = experiment(*(f"dataset.synthetic.{word}" for word in [f"root={copy}", *typed.split()]))
    items, warnings = drawn(**options)
    assert [item.id for item in items] == [key for key, _ in ids(root=str(copy), count=number)]
    assert len(warnings) == warned


def test_ratios_by_domain_are_nested_and_give_only_the_total_where_the_domains_differ(copy):
    source, ratio = {"root": str(copy)}, {"Rural": 0.5, "urban": 2}
    assert by_domain(**source, ratio=ratio) == (2, 4)
    assert set(ids(**source, ratio={"rural": 0.25, "urban": 1})) < set(ids(**source, ratio=ratio))
    assert by_domain(**source, ratio={"rural": 0, "urban": 0.01}) == (0, 1)
    assert ids(**source, rural=0, ratio=ratio, domain="all") == ids(**source, count=4)
    for number in range(6):
        tile(copy.parent / "no_domains", number)
    items, warnings = drawn(root=str(copy.parent / "no_domains"), ratio=ratio)
    assert (len(items), warnings) == (6, [])


def test_a_domain_with_too_few_pairs_is_filled_in_with_a_warning_or_refused(copy):
    items, (warning,) = drawn(root=str(copy), ratio={"rural": 2, "urban": 0.5})
    assert (len(items), "5 of 8 for rural" in warning) == (9, True)
    with pytest.raises(UserError, match="asks for 12 pairs"):
        drawn(root=str(copy), ratio={"rural": 2, "urban": 2})
    with pytest.raises(UserError, match=r"no value for .* urban"):
        drawn(root=str(copy), ratio={"rural": 1})
    with pytest.raises(UserError, match=r"ratio\.urban=many"):
        drawn(root=str(copy), ratio={"rural": 1, "urban": "many"})


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("revision", {"revision": "v2"}),
        ("config", {"config": "large"}),
        ("image_column", {"image_column": "photo"}),
        ("mask_column", {"mask_column": "drawn"}),
        ("layout", {"layout": "table"}),
        ("split", {"split": "test"}),
        ("domain_column", {"domain_column": "place"}),
        ("seed", {"seed": 1}),
        ("ratio.urbn", {"ratio": {"rural": 1, "urban": 1, "urbn": 2}}),
        ("domain", {"root": None, "domain": "urban"}),
    ],
)
def test_a_key_that_does_nothing_for_this_source_is_named(copy, key, options):
    assert drawn(root=str(copy))[1] == []
    (warning,) = drawn(**{"root": str(copy), **options})[1]
    assert warning.startswith(f"dataset.synthetic.{key}")
    assert "has no effect" in warning


def test_a_table_without_the_domain_column_is_named(copy):
    files = [copy / "Train/Rural/masks_png/000000.png"]
    write_parquet(copy / "table/train.parquet", image=files, mask=files)
    shutil.rmtree(copy / "Train")
    (warning,) = drawn(root=str(copy), domain_column="place")[1]
    assert warning.startswith("dataset.synthetic.domain_column=place has no effect")


@pytest.mark.parametrize("resume", [True, False])
def test_a_study_begun_with_one_ratio_and_a_table_resumes_with_them(tmp_path, resume):
    stored = {"name": HUB_ID, "root": None, "ratio": 0.793}
    (tmp_path / "job").mkdir()
    for _ in range(2):
        (tmp_path / "job/config.yaml").write_text(yaml.safe_dump({"dataset": {"synthetic": stored}}))
        config = {"resume": resume, "dataset": {"synthetic": experiment()}}
        stored = with_stored_draw(config, tmp_path)["dataset"]["synthetic"]
        assert stored == (experiment("dataset.synthetic.ratio=0.793") | {"layout": "table"} if resume else experiment())
