"""A user's metric, dataset and benchmark get what the built-in ones do."""

import numpy as np
import pytest
from scipy import stats

from segharness import FolderData, MetricCallback, MetricInfo
from segharness.data.published import Paper, Published, PublishedModel
from tests.cli.test_train import checkpoint, logged, split_data, train
from tests.helpers import evaluate, results_of, run, saved_masks
from tests.results.runs import compared
from tests.stubs import Small, oracle_data, own_model

TRUTHS = [[0] * 10] * 8


class WrongPixels(MetricCallback):
    name = "wrong"
    metric_info = {"wrong_pixels": MetricInfo("wrong pixels", unit="px", direction="lower", prominence="primary")}  # noqa: RUF012
    ratios_of_sums = {"wrong_pixels": (0, None)}  # noqa: RUF012

    def record(self, sample, prediction):
        return [int((prediction.labels != sample.truth).sum())]


class Undeclared(MetricCallback):
    name = "offset"
    # Its own attributes, as release 0.1 allowed.
    metric_info, ratios = "how far off", (0.25, 0.5)

    def record(self, sample, prediction):
        return 3.5

    def summarise(self, parts):
        return {"offset": np.mean(parts)}


def extra(kind):
    return f"+metrics.extra.mine._target_={__name__}.{kind.__name__}"


def with_errors(root, errors):
    return saved_masks(root, TRUTHS, [[1] * wrong + [0] * (10 - wrong) for wrong in errors], 2)


def test_a_score_outside_the_unit_interval_is_no_percentage(tmp_path):
    job = [*with_errors(tmp_path, [1] * 8), extra(Undeclared), "examples=0"]
    printed = run("evaluate", *job, f"output_dir={tmp_path / 'run'}").ok().out
    for text in (printed, (tmp_path / "run/report.html").read_text()):
        assert "3.50" in text
        assert "350.0" not in text


def test_a_ratio_of_sums_gets_its_unit_and_a_paired_test(tmp_path):
    before, after = np.array([5, 4, 6, 3, 7, 5, 2, 8]), np.array([3, 3, 2, 4, 4, 1, 1, 5])
    for name, errors in [("before", before), ("after", after)]:
        results = evaluate(tmp_path / name / "run", *with_errors(tmp_path / name, errors), extra(WrongPixels))
        assert results["metrics"]["wrong_pixels"] == errors.mean()
    assert results["lower_is_better"] == ["wrong_pixels"]
    assert "wrong pixels, px" in (tmp_path / "after/run/report.html").read_text()
    content, printed = compared(tmp_path, tmp_path / "before/run", tmp_path / "after/run", "--metric", "wrong_pixels")
    (comparison,) = (row for row in content["comparisons"] if row["metric"] == "wrong_pixels")
    exact = stats.permutation_test((before, after), lambda a, b: np.mean(b - a), permutation_type="samples")
    assert (comparison["delta"], comparison["p_value"]) == pytest.approx((np.mean(after - before), exact.pvalue))
    assert "better" in printed.splitlines()[-1]


@pytest.mark.slow
def test_a_checkpoint_is_selected_by_a_user_s_error_at_its_lowest(tmp_path):
    job = [*split_data(tmp_path, {"train": 6, "val": 6, "test": 2}), *own_model("Small"), extra(WrongPixels)]
    steps = ["trainer.max_steps=30", "trainer.val_check_interval=5", "optimizer.lr=0.05", "logger=csv"]
    training = train(tmp_path / "run", *job, *steps, "select_by=wrong_pixels")["training"]
    errors = logged(tmp_path / "run", "val/wrong_pixels")
    assert min(errors.values()) < max(errors.values())
    assert (training["selected_by"], training["score"]) == ("wrong_pixels", pytest.approx(min(errors.values())))
    assert errors[checkpoint(tmp_path / "run", "best")["global_step"]] == min(errors.values())


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_dataset_in_the_config_dir_is_one_of_eval_datasets(tmp_path, forked_ranks, processes):
    oracle_data(tmp_path / "far away", [[0, 1]] * 3, [[0, 25]] * 3)
    (tmp_path / "my configs/dataset").mkdir(parents=True)
    (tmp_path / "my configs/dataset/other_site.yaml").write_text(
        "defaults: [folder, _self_]\nname: other_site\nclasses: [c0, c1]\n"
        "test: {images: '${place}/images', masks: '${place}/masks'}\n"
    )
    job = [*split_data(tmp_path, {"train": 4, "val": 2, "test": 2}), *own_model("Small"), "trainer.max_steps=1"]
    job += [
        "--config-dir",
        tmp_path / "my configs",
        f"+place='{tmp_path / 'far away'}'",
        f"trainer.devices={processes}",
    ]
    main = train(tmp_path / "run", *job, "eval_datasets=[other_site]", "eval.other_site.limit=2")
    further = results_of(tmp_path / "run/other_site")
    assert (further["protocol"]["dataset"], further["num_samples"]) == ("other_site", 2)
    assert "no_effect" not in main["warning_codes"]
    refused = run("train", *job, "trainer.devices=1", "eval_datasets=[other_sight]", f"output_dir={tmp_path / 'no'}")
    refused.refused("other_sight of eval_datasets", "Did you mean other_site?")


class OwnBenchmark(FolderData):
    published_sizes = {"test": 2}  # noqa: RUF012

    def published_facts(self):
        paper = Paper("A paper", ("miou",), {"Their model": (61.5,)})
        return Published({"test": paper}, {"mine": PublishedModel(inference={"mode": "tiled", "window": 8})})


def test_a_user_s_benchmark_states_its_own_protocol_and_published_scores(tmp_path):
    data = [
        word.replace("dataset.", "dataset.test.") for word in oracle_data(tmp_path, [[0, 1]] * 2, [[0, 1]] * 2)[1:3]
    ]
    job = ["dataset=folder", f"dataset._target_={__name__}.OwnBenchmark", "dataset.classes=[c0,c1]", *data]
    results = evaluate(tmp_path / "run", *job, *own_model("Oracle"), "model.family=mine", "num_workers=0")
    assert results["protocol"]["inference"]["window"] == 8
    assert results["published"]["rows"] == {"Their model": {"miou": 0.615}}
    assert "Their model" in (tmp_path / "run/report.html").read_text()


def named_folder(root, images, masks):
    return FolderData(["c0", "c1"], test={"images": images, "masks": masks})


@pytest.mark.slow
@pytest.mark.parametrize("root", ["???", "absent"])
def test_a_further_dataset_s_keys_reach_the_keys_that_refer_to_them(tmp_path, root):
    oracle_data(tmp_path / "other", [[0, 1]] * 3, [[0, 25]] * 3)
    (tmp_path / "mine/dataset").mkdir(parents=True)
    (tmp_path / "mine/dataset/site.yaml").write_text(
        f"_target_: {__name__}.named_folder\nroot: {root}\nimages: ${{.root}}/images\nmasks: ${{.root}}/masks\n"
    )
    job = [*split_data(tmp_path, {"train": 2, "val": 1, "test": 1}), *own_model("Small"), "trainer.max_steps=1"]
    further = ["--config-dir", tmp_path / "mine", "eval_datasets=[site]", f"eval.site.root={tmp_path / 'other'}"]
    train(tmp_path / "run", *job, *further)
    assert results_of(tmp_path / "run/site")["num_samples"] == 3


class TakesNames(Small):
    def __init__(self, classes=("a",)):
        super().__init__()
        self.new_head(classes)


def test_a_model_that_was_built_for_other_classes_is_scored_with_its_new_head(tmp_path):
    model = [f"+model._target_={__name__}.TakesNames", "model.classes=[a,b,c]", "trainer.max_steps=1"]
    results = train(tmp_path / "run", *split_data(tmp_path, {"train": 2, "val": 1, "test": 1}), *model)
    assert results["protocol"]["outputs"] == ["c0", "c1"]
