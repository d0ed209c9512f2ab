"""One set of loader workers serves every round, and a callback that reads the loaders takes nothing from them."""

import os

import pytest
from lightning.pytorch import Callback

from segharness.data.loading import evaluation_loader
from tests.cli.test_train import checkpoint, same_weights, split_data, train
from tests.stubs import own_model


class Peek(Callback):
    def on_train_epoch_start(self, trainer, module):
        next(iter(trainer.train_dataloader))

    def on_train_batch_end(self, trainer, module, *_):
        assert len(list(trainer.train_dataloader)) == trainer.num_training_batches


@pytest.mark.slow
def test_a_callback_that_reads_the_training_loader_changes_no_step(tmp_path):
    job = [*split_data(tmp_path, {"train": 8, "val": 1, "test": 1}), *own_model("Small")]
    job += ["trainer.max_steps=5", "trainer.val_check_interval=2", "trainer.accumulate_grad_batches=2"]
    train(tmp_path / "plain", *job)
    train(tmp_path / "peeked", *job, f"+callbacks.peek._target_={__name__}.Peek")
    assert same_weights(tmp_path / "peeked", tmp_path / "plain")
    assert checkpoint(tmp_path / "peeked")["curves"] == checkpoint(tmp_path / "plain")["curves"]


def with_process(item):
    return item, os.getpid()


def test_kept_workers_serve_each_pass_whole_though_another_begins_within_it():
    loader = evaluation_loader(range(3), with_process, num_workers=1, keep_workers=True)
    first = list(loader)
    assert [item for ((item, _),) in first] == [0, 1, 2]
    second = iter(loader)
    assert next(second) == first[0]
    next(iter(loader))
    # As Lightning does, without asking past the end.
    assert [next(second), next(second)] == first[1:]
    assert list(loader) == first
    loader.close()
