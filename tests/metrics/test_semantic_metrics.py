"""`SemanticMetrics` in a loop of the user's own."""

import json
import pickle

import numpy as np
import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch import LightningModule, Trainer
from sklearn.metrics import jaccard_score
from torch import distributed
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

import segharness
from segharness import FolderData, LabelSpace, SemanticMetrics, UserError
from tests.forks import Fork
from tests.helpers import CHECKOUT, evaluate, save, warning_texts
from tests.manual import blocks

CLASSES = ["c0", "c1", "c2"]
RANDOM = np.random.default_rng(0)
TRUTHS = torch.from_numpy(RANDOM.integers(0, 3, (7, 6, 6)))
PREDS = TRUTHS.where(torch.from_numpy(RANDOM.random(TRUTHS.shape) < 0.7), 0)
SHIFTED = LabelSpace.of(["no data", *CLASSES], ignore=[0])
"""As in LoveDA: the values are 1 to 3, and `void` is 3."""


def logits_of(masks, channels=3):
    return one_hot(masks, channels).movedim(-1, -3).float()


def numbers(metric):
    return {key: value.item() for key, value in metric.compute().items()}


def expected(samples=slice(None)):
    return segharness.score(TRUTHS[samples], PREDS[samples], CLASSES)


@pytest.mark.parametrize("seed", range(6))
def test_any_batches_score_as_scikit_learn_does(seed):
    random = np.random.default_rng(seed)
    classes, ignore, dtype = [(3, 255, torch.uint8), (5, -100, torch.int8), (300, 999, torch.int64)][seed % 3]
    truths, preds = torch.from_numpy(random.integers(classes, size=(2, 9, 5, 7)))
    truths[torch.from_numpy(random.random(truths.shape) < 0.2)] = ignore
    metric = SemanticMetrics([f"c{number}" for number in range(classes)], ignore=ignore)
    for batch in np.split(random.permutation(9), np.sort(random.integers(10, size=3))):
        given = logits_of(preds, classes) if seed % 2 else preds.to(dtype)
        metric.update(given[batch], truths[batch].to(dtype), ids=batch)
    scored = truths != ignore
    assert numbers(metric)["miou"] == pytest.approx(jaccard_score(truths[scored], preds[scored], average="macro"))
    same = segharness.score(truths, preds, metric.classes.labels)
    assert metric.to_run().records == same.records
    assert metric.to_run().results == same.results


@pytest.mark.slow
def test_a_dataset_s_padded_batches_give_the_run_of_the_command(tmp_path):
    preds = {str(number): PREDS[number, : 2 + number % 4] for number in range(7)}
    for number, prediction in enumerate(preds.values()):
        truth = TRUTHS[number, : len(prediction)] + 1
        truth[0, 0] = 0
        for kind, pixels in {"masks": truth, "images": truth, "saved": prediction + 1}.items():
            save(tmp_path / kind / f"{number}.png", pixels)
    (tmp_path / "sites.csv").write_text("id,site\n" + "".join(f"{name},s{int(name) % 3}\n" for name in preds))
    job = ["dataset=folder", f"dataset.masks={tmp_path / 'masks'}", "dataset.classes=[none,c0,c1,c2]", "num_workers=0"]
    job += ["dataset.ignore=0", f"dataset.metadata={tmp_path / 'sites.csv'}", "dataset.group=site", "examples=0"]
    results = evaluate(tmp_path / "run", *job, "model=predictions", f"model.path={tmp_path / 'saved'}")
    data = FolderData(["none", *CLASSES], tmp_path / "images", tmp_path / "masks", ignore=0)
    data.options = segharness.DataOptions(metadata=str(tmp_path / "sites.csv"))
    from_batches, from_tensors = SemanticMetrics(data.labels), SemanticMetrics(data.labels, encoding="indices")
    for batch in data.configure_loaders(batch_size=3).test_dataloader():
        _, masks = data.as_tensors(batch)
        padded = torch.zeros_like(masks)
        for target, sample in zip(padded, batch, strict=True):
            target[: sample.size[0]] = preds[sample.id]
        from_batches.update(logits_of(padded), batch)
        from_tensors.update(padded, masks)
    assert numbers(from_batches) == numbers(from_tensors) == results["metrics"]
    run = from_batches.to_run(group="site", output_dir=tmp_path / "mine")
    for key in ("intervals", "group_intervals", "per_class", "slices", "confusion", "ignored_pixels"):
        assert run.results[key] == results[key]
    assert segharness.compare(tmp_path / "run", tmp_path / "mine").as_dict()["comparisons"][0]["p_value"] == 1


@pytest.mark.parametrize(
    ("labels", "encoding", "preds", "shift", "ignored"),
    [
        (SHIFTED, "indices", PREDS, 0, 3),
        (SHIFTED, "values", PREDS + 1, 1, 0),
        (SHIFTED, "values", logits_of(PREDS), 1, 0),
        (SHIFTED, "indices", logits_of(PREDS + 1, 4), 0, 3),
        (LabelSpace.of(CLASSES, ignore=[255]), None, PREDS, 0, 3),
        (LabelSpace.of(CLASSES, ignore=[255]), None, PREDS, 0, 255),
    ],
)
def test_indices_and_a_dataset_s_values_give_one_score(labels, encoding, preds, shift, ignored):
    truths = TRUTHS + shift
    truths[:, 0] = ignored
    metric = SemanticMetrics(labels, encoding=encoding)
    metric.update(preds, truths)
    assert numbers(metric) == segharness.score(TRUTHS[:, 1:], PREDS[:, 1:], CLASSES).metrics


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"classes": SHIFTED}, (PREDS, TRUTHS), "Say which"),
        ({"classes": SHIFTED, "encoding": "indices"}, (PREDS + 1, TRUTHS), "Give its logits"),
        ({"classes": SHIFTED, "ignore": 3}, (), "Leave out ignore"),
        ({"encoding": "indices"}, (), "Leave out encoding"),
        ({"classes": 3}, (), "not a list"),
        ({"key": "iou"}, (), "miou"),
        ({}, (PREDS, TRUTHS + 1), "labels.void, here 3"),
        ({}, (PREDS - 256, TRUTHS), "holds -256, -255, -254, but the classes are 0 to 2"),
        ({}, (PREDS.float(), TRUTHS), "float32 of shape"),
        ({}, (PREDS[0], TRUTHS[0]), r"\(B, H, W\)"),
        ({}, (logits_of(PREDS, 4), TRUTHS), "4 channels, for 3 classes"),
        ({}, (logits_of(PREDS)[..., ::2, ::2], TRUTHS), "interpolate"),
        ({}, (logits_of(PREDS) * torch.nan, TRUTHS), "NaN"),
        ({}, (PREDS[1:], TRUTHS), "6 predictions but 7 targets"),
        ({}, (PREDS, TRUTHS, [1]), "1 id"),
        ({}, (PREDS, TRUTHS, "abcdefg"), "ids is a str"),
        ({}, ({"out": PREDS}, TRUTHS), "preds is a dict"),
    ],
)
def test_what_could_be_misread_is_refused(options, arguments, words):
    with pytest.raises(UserError, match=words):
        SemanticMetrics(**{"classes": CLASSES, **options}).update(*arguments)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ((PREDS[1:], TRUTHS[1:], range(6)), "different targets"),
        ((TRUTHS, TRUTHS, range(7)), "different predictions. Call reset"),
        ((PREDS, TRUTHS), "some without"),
    ],
)
def test_only_a_true_repeat_counts_once(second, words):
    metric = SemanticMetrics(CLASSES)
    metric.update(PREDS, TRUTHS, torch.arange(7))
    metric.update(PREDS[:2], TRUTHS[:2], ["0", "1"])
    assert numbers(metric) == expected().metrics
    metric.update(*second)
    with pytest.raises(UserError, match=words):
        metric.compute()


def test_it_behaves_as_a_torchmetrics_metric():
    metric = SemanticMetrics(CLASSES)
    nothing = metric(PREDS[:1], torch.full((1, 6, 6), 255))
    assert list(nothing) == list(expected().metrics)
    assert all(value.isnan() for value in nothing.values())
    metric.reset()
    with pytest.raises(UserError, match="no samples"):
        metric.to_run()
    assert metric(PREDS[:3], TRUTHS[:3])["miou"] == expected(slice(3)).metrics["miou"]
    metric = pickle.loads(pickle.dumps(metric.clone())).to(torch.float16)
    assert metric(PREDS[3:], TRUTHS[3:])["miou"] == expected(slice(3, 7)).metrics["miou"]
    assert numbers(metric) == expected().metrics
    assert not metric.state_dict()
    run = metric.to_run(slices={"half": {number: number < 3 for number in range(7)}})
    assert run.slices["half"]["True"]["metrics"] == expected(slice(3)).metrics
    with pytest.raises(UserError, match="no value for the ids 1, 2"):
        metric.to_run(slices={"half": {0: "a"}})


def test_in_a_collection_metrics_of_other_classes_keep_their_own_state():
    metrics = {
        "all": SemanticMetrics(CLASSES),
        "some": SemanticMetrics(CLASSES, ignore=2),
        "accuracy": MulticlassAccuracy(3, average="micro"),
    }
    collection = MetricCollection(metrics, prefix="val_")
    # Both make the same record of the first batch.
    truths, preds = (torch.cat([torch.zeros_like(masks[:1]), masks]) for masks in (TRUTHS, PREDS))
    collection.update(preds[:1], truths[:1], ids=["first"])
    collection.update(preds[1:], truths[1:], ids=range(7))
    scores = collection.compute()
    assert scores["val_all_pixel_accuracy"].item() == pytest.approx(scores["val_accuracy"].item())
    assert scores["val_some_miou"] == segharness.score(truths, preds, CLASSES, ignore=2).metrics["miou"]


def in_processes(function, processes):
    port = str(find_free_network_port())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    ranks = [Fork(function, rank, env={**shared, "LOCAL_RANK": str(rank)}) for rank in range(processes)]
    for rank in ranks:
        rank.wait()
    assert [rank.poll() for rank in ranks] == [0] * processes


@pytest.mark.slow
def test_padded_uneven_and_empty_shards_give_the_run_of_one_process(tmp_path):
    whole = expected()

    def work(rank):
        distributed.init_process_group("gloo", rank=rank, world_size=3)
        padded = list(DistributedSampler(range(7), seed=1))
        metric = SemanticMetrics(CLASSES)
        # A repeat is predicted in another batch, and may come out differently.
        preds = PREDS[padded]
        if rank:
            preds[-1] = 0
        metric.update(preds, TRUTHS[padded], padded)
        assert numbers(metric) == whole.metrics
        assert metric.to_run(output_dir=tmp_path / "run").results == whole.results

        metric.reset()
        for number in [[], range(0, 7, 2), range(1, 7, 2)][rank]:
            metric.update(PREDS[number, None], TRUTHS[number, None])
        with warning_texts() as texts:
            assert metric.to_run().results == whole.results
        assert texts == whole.results["warnings"]
        assert numbers(metric) == whole.metrics
        if rank == 1:
            metric.update(PREDS[:1], TRUTHS[:1])
        assert numbers(metric) == pytest.approx(expected([*range(7), 0]).metrics)

        metric.reset()
        metric.update(PREDS[padded], TRUTHS[padded])
        with warning_texts() as texts:
            metric.compute()
        assert "count twice" in texts[0]

    in_processes(work, 3)
    assert segharness.load(tmp_path / "run").results == whole.results


class LogsObjects(LightningModule):
    def __init__(self):
        super().__init__()
        self.scores = MetricCollection({key: SemanticMetrics(CLASSES, key=key) for key in ("miou", "pixel_accuracy")})

    def validation_step(self, batch, index):
        self.scores.update(*batch)
        self.log_dict(self.scores)


@pytest.mark.slow
def test_lightning_logs_and_resets_metric_objects_over_its_padded_sampler(tmp_path):
    def work(rank):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer, module = Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet), LogsObjects()
        module.unused = torch.nn.Linear(1, 1)
        for preds in (TRUTHS, PREDS):
            loader = DataLoader(list(zip(preds, TRUTHS, range(7), strict=True)), batch_size=2)
            (logged,) = trainer.validate(module, loader, verbose=False)
        (tmp_path / f"{rank}.json").write_text(json.dumps(logged))

    in_processes(work, 2)
    wanted = {key: expected().metrics[key] for key in ("miou", "pixel_accuracy")}
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)] == [wanted] * 2


def test_the_manual_s_loop_runs():
    (code,) = [block for block in blocks(CHECKOUT / "docs/python.md", "python") if "to_run()" in block]
    names = {}
    exec(code, names)
    assert names["metrics"].to_run().results["num_samples"] == 16


def test_a_batch_under_a_class_map_needs_the_mapped_classes(tmp_path):
    save(tmp_path / "a.png", [[0, 1, 2, 255]])
    data = FolderData(CLASSES, masks=str(tmp_path))
    data.options = segharness.DataOptions(class_map={"c1": "c0"})
    batch = [data.load(item) for item in data.split().items]
    # The mapped batch marks the ignored pixel with 2, which is a class of `data.labels`.
    with pytest.raises(UserError, match=r"data\.scored_labels"):
        SemanticMetrics(data.labels).update(torch.tensor([[[0, 1, 2, 0]]]), batch)
    metric = SemanticMetrics(data.scored_labels)
    metric.update(logits_of(torch.tensor([[[0, 0, 1, 0]]]), 2), batch)
    assert numbers(metric)["miou"] == 1


def test_a_class_s_further_value_is_not_taken_for_the_ignored_index():
    labels = LabelSpace.of(["a", "b"], [0, [1, 2]])
    preds, target = torch.tensor([[[0, 1, 1, 1]]]), torch.tensor([[[0, 1, 2, 0]]])
    with pytest.raises(UserError, match="encoding="):
        SemanticMetrics(labels).update(preds, target)
    metric = SemanticMetrics(labels, encoding="values")
    metric.update(preds, target)
    assert numbers(metric)["pixel_accuracy"] == 3 / 4


def test_logits_may_have_an_output_for_an_ignored_value_after_the_classes():
    metric = SemanticMetrics(CLASSES, ignore=3)
    metric.update(logits_of(torch.tensor([[[0, 1, 2, 3, 0]]]), 4), torch.tensor([[[0, 1, 2, 2, 3]]]))
    assert numbers(metric)["miou"] == pytest.approx((1 + 1 + 1 / 2) / 3)
