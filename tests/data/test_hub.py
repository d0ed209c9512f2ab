import numpy as np
import pytest
from PIL import Image

from segharness.data.coralscapes import Coralscapes
from segharness.data.folder import FolderData
from segharness.data.hub import HubData
from segharness.errors import UserError
from tests.helpers import evaluate, finish, results_of, run, save, spawn
from tests.parquet import COMMIT, hub_in_this_process, local_hub, write_coralscapes_parquet, write_parquet


@pytest.mark.slow
def test_the_hub_serves_only_the_split_asked_for_and_the_cache_serves_it_offline(shared_data, tmp_path, monkeypatch):
    snapshot = write_coralscapes_parquet(shared_data / "coralscapes", tmp_path / "snapshot")
    truth_as_predictions = ["model=predictions", f"model.path={shared_data / 'coralscapes/gtFine'}", "examples=0"]
    job = ["evaluate", "dataset=coralscapes", *truth_as_predictions]
    with hub_in_this_process("EPFL-ECEO/coralscapes", snapshot, tmp_path / "hub", monkeypatch) as hub:
        run(*job, f"output_dir={tmp_path / 'online'}").ok()
    assert {name for name in hub.downloads if name.endswith(".parquet")} == {
        "data/test-00000-of-00002.parquet",
        "data/test-00001-of-00002.parquet",
    }
    online = results_of(tmp_path / "online")
    local = evaluate(tmp_path / "local", *job[1:], f"dataset.root={shared_data / 'coralscapes'}")
    assert online["provenance"]["dataset_revision"] == COMMIT
    assert online["provenance"]["ground_truth_hash"] == local["provenance"]["ground_truth_hash"]
    assert (online["per_class"], online["slices"]) == (local["per_class"], local["slices"])

    # A process of its own has nothing but the files to go by.
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert "comes from the cache" in finish(spawn(*job, f"output_dir={tmp_path / 'offline'}", env=env)).ok().err
    assert results_of(tmp_path / "offline")["provenance"]["dataset_revision"] == COMMIT


@pytest.fixture
def ask_hub(monkeypatch, tmp_path):
    """Point this process's Hub client at a local server."""
    with local_hub("EPFL-ECEO/coralscapes", tmp_path) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        yield hub


def test_without_a_connection_the_error_points_to_a_local_copy(ask_hub, tmp_path):
    ask_hub.shutdown()
    ask_hub.server_close()
    outcome = run("evaluate", "dataset=coralscapes", "model=segformer", f"output_dir={tmp_path / 'run'}")
    outcome.refused("Could not fetch the dataset EPFL-ECEO/coralscapes", "dataset.root=DIR")


def test_a_pinned_revision_is_asked_for_and_an_unknown_dataset_is_named(ask_hub):
    with pytest.raises(UserError, match="has no revision v9"):
        Coralscapes(revision="v9").split()
    with pytest.raises(UserError, match=r"someone/else.*does not exist"):
        HubData("someone/else", ["a"]).split()
    with pytest.raises(UserError, match=r"dataset\.root=DIR"):
        HubData("/data/my/set", ["a"]).split()


def test_a_snapshot_with_a_missing_or_damaged_shard_is_refused(reef, tmp_path):
    shard = next((write_coralscapes_parquet(reef, tmp_path) / "data").glob("test-00003*"))
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(UserError, match=shard.name):
        Coralscapes(str(tmp_path)).split()
    shard.unlink()
    with pytest.raises(UserError, match="5 of the split's 6 Parquet files"):
        Coralscapes(str(tmp_path)).split()


def test_palette_and_16_bit_masks_come_out_of_parquet_as_out_of_a_folder(tmp_path):
    palette = Image.fromarray(np.uint8([[0, 1], [2, 1]]))
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    masks = [tmp_path / "masks/a.png", save(tmp_path / "masks/b.png", [[0, 1], [2, 300]], np.uint16)]
    palette.save(masks[0])
    images = [save(tmp_path / "images" / mask.name, np.zeros((2, 2))) for mask in masks]
    write_parquet(tmp_path / "hub [1]/test.parquet", image=images, annotation=masks)
    names = [f"c{value}" for value in range(301)]
    for data in (HubData(None, names, str(tmp_path / "hub [1]")), FolderData(names, masks=str(tmp_path / "masks"))):
        loaded = {item.id: data.load(item).truth.tolist() for item in data.split().items}
        assert loaded == {"a": [[0, 1], [2, 1]], "b": [[0, 1], [2, 300]]}


def test_any_hub_dataset_is_scored_with_its_own_columns(tmp_path):
    masks = [save(tmp_path / "truth" / f"{name}.png", [0, 0, 1, 1]) for name in "ab"]
    save(tmp_path / "predicted/a.png", [0, 1, 1, 1])
    save(tmp_path / "predicted/b.png", [0, 0, 1, 1])
    write_parquet(tmp_path / "hub/data/test-0.parquet", photo=masks, drawn=masks, city=["Oslo", "Bern"])
    job = ["dataset=hub", f"dataset.root={tmp_path / 'hub'}", "dataset.classes=[x,y]", "dataset.image_column=photo"]
    job += ["model=predictions", f"model.path={tmp_path / 'predicted'}"]
    run("evaluate", *job, f"output_dir={tmp_path / 'run'}").refused("dataset.mask_column", "drawn")
    results = evaluate(tmp_path / "run", *job, "dataset.mask_column=drawn", "dataset.slice_columns=[city]")
    by_city = {city: own["metrics"]["miou"] for city, own in results["slices"]["city"].items()}
    assert by_city == pytest.approx({"Oslo": 7 / 12, "Bern": 1})
