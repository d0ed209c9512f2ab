"""The datasets as DataModules, in a Trainer of the user's own."""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch import LightningModule, Trainer

import segharness
from segharness import File, FolderData, Item, LabelSpace, SegmentationData, UserError
from segharness.data import sample as sample_module
from segharness.data.coco import CocoData
from segharness.data.options import DataOptions
from segharness.engine.lightning_messages import quiet_lightning
from tests.forks import Command, Fork
from tests.helpers import CHECKOUT, evaluate, results_of, save
from tests.manual import blocks, commands
from tests.scenes import coco, entry, paint, square, write
from tests.stubs import STEP, Oracle, oracle_data, own_model

SIZES = {"train": 7, "val": 3, "test": 5}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def data(tmp_path):
    for split, size in SIZES.items():
        masks = np.random.default_rng(size).integers(2, size=(size, 8, 8))
        oracle_data(tmp_path / split, masks, masks)
    folders = {split: {kind: tmp_path / split / kind for kind in ("images", "masks")} for split in SIZES}
    return FolderData(["c0", "c1"], **folders)


class Notes(LightningModule):
    """Writes down the ids that each step sees."""

    def __init__(self, path):
        super().__init__()
        self.path, self.weight = path, torch.nn.Parameter(torch.ones(()))

    def note(self, stage, batch):
        with self.path.open("a") as file:
            file.write(json.dumps([stage, self.current_epoch, [sample.id for sample in batch]]) + "\n")

    def training_step(self, batch, index):
        self.note("train", batch)
        return self.weight.square()

    def validation_step(self, batch, index):
        self.note("val", batch)

    def test_step(self, batch, index):
        self.note("test", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_each_epoch_is_shuffled_anew_and_no_scored_image_is_repeated(data, tmp_path, processes):
    def fit_and_test():
        strategy = "ddp" if processes > 1 else "auto"
        options = {"accelerator": "cpu", "devices": processes, "strategy": strategy, "num_sanity_val_steps": 0}
        with quiet_lightning():
            trainer, module = Trainer(max_epochs=2, **options, **QUIET), Notes(tmp_path / "notes")
            trainer.fit(module, datamodule=data.configure_loaders(batch_size=2 // processes))
            trainer.test(module, datamodule=data, verbose=False)

    # A Trainer leaves variables in its process's environment.
    port = str(find_free_network_port())
    ranks = [Fork(fit_and_test, env={"LOCAL_RANK": str(rank), "MASTER_PORT": port}) for rank in range(processes)]
    for rank in ranks:
        rank.wait()
    assert [rank.poll() for rank in ranks] == [0] * processes
    notes = [json.loads(line) for line in (tmp_path / "notes").read_text().splitlines()]

    def seen(stage, epoch):
        return [key for one, when, ids in notes if (one, when) == (stage, epoch) for key in ids]

    assert len(seen("train", 0)) == len(set(seen("train", 0))) == len(set(seen("train", 1))) == 6
    assert seen("train", 0) != seen("train", 1)
    assert sorted(seen("val", 0)) == sorted(seen("val", 1)) == ["0", "1", "2"]
    assert sorted(key for stage, _, ids in notes if stage == "test" for key in ids) == list("01234")


@pytest.mark.slow
def test_a_resumed_fit_with_workers_goes_on_with_the_next_epoch(data, tmp_path):
    def fit(notes, epochs, checkpoint=None):
        trainer = Trainer(max_epochs=epochs, accelerator="cpu", limit_val_batches=0, **QUIET)
        trainer.fit(Notes(tmp_path / notes), datamodule=data.configure_loaders(num_workers=1), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{notes}.ckpt")

    def whole_and_resumed():
        with quiet_lightning():
            fit("whole", 3)
            fit("resumed", 1)
            fit("resumed", 3, tmp_path / "resumed.ckpt")

    process = Fork(whole_and_resumed)
    process.wait()
    assert process.poll() == 0
    assert (tmp_path / "resumed").read_text() == (tmp_path / "whole").read_text()


def test_a_plain_loop_gets_new_crops_on_each_pass_and_masks_follow_their_images(data):
    loader = data.configure_loaders(batch_size=7, augment={"crop": 4, "flip": True}).train_dataloader()
    (images, masks), (_, later_masks) = (data.as_tensors(batch) for _ in range(2) for batch in loader)
    assert images.shape == (7, 3, 4, 4)
    assert torch.equal((images[:, 0] * 255 / STEP).round().long(), masks)
    assert not torch.equal(masks, later_masks)


def test_synthetic_pairs_join_the_training_loader(data, tmp_path):
    oracle_data(tmp_path / "pairs", [[0, 1]] * 2, [[0, 1]] * 2)
    data.options = DataOptions(synthetic={"root": str(tmp_path / "pairs")})
    assert sum(sample.id.startswith("synthetic:") for batch in data.train_dataloader() for sample in batch) == 2


def test_instances_come_as_torchvision_takes_them(tmp_path):
    objects = [square(2, 4), square(20, 10, side=8)]
    content = coco([*map(entry, objects), entry(square(40, 40), iscrowd=1)])
    paint(tmp_path / "bed1.png", objects)
    split = {"annotations": write(tmp_path / "annotations.json", content)}
    data = CocoData(root=tmp_path, train=split, val=split)
    for loader in (data.train_dataloader(), data.val_dataloader()):
        (image,), (target,) = data.as_tensors(next(iter(loader)))
        assert image.shape == (3, 64, 64)
        assert target["boxes"].tolist() == [[2, 4, 6, 8], [20, 10, 28, 18]]
        assert target["labels"].tolist() == [0, 0]
        assert np.array_equal(target["masks"], objects)


def test_mistakes_are_raised_in_plain_words(data, tmp_path):
    save(tmp_path / "val/masks/1.png", np.full((8, 8), 9))
    with pytest.raises(UserError, match=r"^\S*1\.png"):
        list(data.configure_loaders(num_workers=1).val_dataloader())
    with pytest.raises(UserError, match="augment has no key flips"):
        data.configure_loaders(augment={"flips": True})
    with pytest.raises(UserError, match="7 images, too few for one batch of 8"):
        data.configure_loaders(batch_size=8).train_dataloader()


class Fetched(FolderData):
    def prepare_data(self):
        oracle_data(self.target, [[0, 1]], [[0, 1]])


def fetched(target):
    data = Fetched(["c0", "c1"], images=f"{target}/images", masks=f"{target}/masks")
    data.target = Path(target)
    return data


def test_the_harness_lets_a_dataset_prepare_itself(tmp_path):
    job = [f"+dataset._target_={__name__}.fetched", f"+dataset.target={tmp_path / 'data'}", *own_model("Oracle")]
    assert evaluate(tmp_path / "run", *job, "num_workers=0", "examples=0")["metrics"]["miou"] == 1


@pytest.mark.parametrize("live", [True, False])
def test_an_evaluation_reads_each_file_once(tmp_path, monkeypatch, live):
    job, reads, read_bytes = oracle_data(tmp_path, [[0, 1]] * 2, [[0, 1]] * 2), Counter(), sample_module.read_bytes
    for number in range(2):
        save(tmp_path / f"saved/{number}.png", [0, 1])
    job += own_model("Oracle") if live else ["model=predictions", f"model.path={tmp_path / 'saved'}"]
    monkeypatch.setattr(sample_module, "read_bytes", lambda path: reads.update([path]) or read_bytes(path))
    evaluate(tmp_path / "run", *job, "examples=0")
    assert list(reads.values()) == [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "images"), [(1, 15), (2, 15), (2, 6)], ids=["one", "uneven", "an idle rank"])
def test_the_manual_s_module_learns_and_logs_the_scores_of_the_command(tmp_path, monkeypatch, processes, images):
    page = CHECKOUT / "docs/python.md"
    (module,) = [block for block in blocks(page, "python") if block.startswith("# segmenter.py")]
    (script,) = [block for block in blocks(page, "python") if "trainer.fit" in block]
    assert len(module.splitlines()) < 40
    random = np.random.default_rng(0)
    for number in range(images):
        mask = random.integers(3, size=(16 + number, 24))
        save(
            tmp_path / f"data/images/{number}.png", 150 * np.eye(3)[mask] + random.integers(100, size=(*mask.shape, 3))
        )
        mask[random.random(mask.shape) < 0.1] = 0
        mask[0] = 255
        save(tmp_path / f"data/masks/{number}.png", mask)
    (tmp_path / "segmenter.py").write_text(module)
    monkeypatch.chdir(tmp_path)

    def follow_the_manual():
        sys.path.insert(0, str(tmp_path))
        torch.manual_seed(0)
        strategy = "ddp" if processes > 1 else "auto"
        lightning.Trainer = partial(Trainer, accelerator="cpu", devices=processes, strategy=strategy, **QUIET)
        names = {}
        exec(script.replace('"crop": 512', '"crop": 16'), names)
        logged = {key: value.item() for key, value in names["trainer"].callback_metrics.items()}
        Path(f"logged{names['trainer'].global_rank}.json").write_text(json.dumps(logged))

    port = str(find_free_network_port())
    ranks = [Fork(follow_the_manual, env={"LOCAL_RANK": str(rank), "MASTER_PORT": port}) for rank in range(processes)]
    for rank in ranks:
        rank.wait()
    assert [rank.poll() for rank in ranks] == [0] * processes
    (command,) = commands(page)
    Command(*command, "output_dir=run", "num_workers=0", "examples=0").finish().ok()
    expected = results_of("run")["metrics"]
    assert 0.5 < expected["miou"] < 1
    for rank in range(processes):
        assert json.loads(Path(f"logged{rank}.json").read_text()) == pytest.approx(expected, abs=1e-6)


class ListsInSetup(SegmentationData):
    """As release 0.1 allowed: its files are known only after `setup`, and it has no validation split."""

    name, labels = "mine", LabelSpace.of(["c0", "c1"])

    def __init__(self, folder):
        super().__init__()
        self.folder, self.loader_options = folder, {"my": "own"}

    def setup(self, stage):
        self.masks = sorted(self.folder.glob("masks/*.png"))

    def list_items(self, split):
        masks = [] if split == "val" else self.masks
        return [Item(mask.stem, File(self.folder / "images" / mask.name), File(mask)) for mask in masks]


class NoValidation(ListsInSetup):
    setup = SegmentationData.setup

    def __init__(self, folder):
        super().__init__(folder)
        ListsInSetup.setup(self, "fit")


class HelperNamedSetup(ListsInSetup):
    def __init__(self, folder):
        super().__init__(folder)
        self.setup()

    def setup(self):
        super().setup("test")


def test_datasets_written_for_the_last_release_work_in_a_trainer_and_in_the_harness(data, tmp_path):
    def fit_and_test():
        for kind in (ListsInSetup, NoValidation):
            with quiet_lightning():
                trainer = Trainer(max_epochs=1, accelerator="cpu", limit_val_batches=0, **QUIET)
                trainer.fit(Notes(tmp_path / "notes"), datamodule=kind(tmp_path / "test"))
                trainer.test(Notes(tmp_path / "notes"), datamodule=kind(tmp_path / "test"), verbose=False)

    process = Fork(fit_and_test)
    process.wait()
    assert process.poll() == 0
    assert len((tmp_path / "notes").read_text().splitlines()) == 4 * SIZES["test"]
    for kind in (ListsInSetup, HelperNamedSetup):
        assert segharness.evaluate(Oracle(), kind(tmp_path / "test")).metrics["miou"] == 1
