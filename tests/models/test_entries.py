"""Checkpoints as people save them: with entries, prefixes, and other objects beside the weights."""

import argparse
import collections
import pathlib
import random
import re
import sys
import types

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.data import AttributeDict
from omegaconf import OmegaConf
from torch import nn

from segharness.models.segformer import load_segformer
from segharness.models.smp import load_smp
from segharness.models.weights import load_weights
from tests.helpers import evaluate, run
from tests.models.plain import MATRIX, MEAN, STD, Net, Pixels, confusion_of, warnings_of
from tests.models.tiny import save_segformer


def loaded(file, **selection):
    module = nn.Linear(3, 2)
    load_weights(module, file, **selection)
    return module.state_dict()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def advised(error):
    """The first selection that an error says would fit."""
    advice = str(error.value).rpartition("They fit with ")[2].partition(" or with ")[0]
    return dict(re.findall(r"model\.(\w+)=(\S+)", advice))


def test_following_the_advice_loads_any_layout(tmp_path):
    draw = random.Random(0)
    for _ in range(40):
        state = nn.Linear(3, 2).state_dict()
        prefix = draw.choice(["net.", "module.student.", "model.seg.0.", "module."])
        content = {**prefixed(prefix, state), "criterion.weight": torch.ones(5)}
        for name in draw.sample(["ema", "state_dict", "nets", "model", "a.b"], draw.randint(0, 3)):
            content = {name: content, "epoch": 3, "critic": nn.Linear(3, 1).state_dict()}
        torch.save(content, tmp_path / "w.pt")
        with pytest.raises(ValueError, match="They fit with") as error:
            loaded(tmp_path / "w.pt")
        torch.testing.assert_close(loaded(tmp_path / "w.pt", **advised(error)), state)


def test_torch_s_averaged_model_is_loaded_without_a_warning(tmp_path, caplog):
    averaged = torch.optim.swa_utils.AveragedModel(nn.Linear(3, 2))
    torch.save({"model": nn.Linear(3, 2).state_dict(), "ema": averaged.state_dict()}, tmp_path / "w.pt")
    state = loaded(tmp_path / "w.pt", weights_key="ema", weights_prefix="module")
    torch.testing.assert_close(state, averaged.module.state_dict())
    assert not caplog.text


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"weights_key": "emma"}, r"no state dict under model.weights_key=emma.*model.weights_key=ema"),
        ({"weights_key": "whole"}, r"entry whole of .* pickled Python object \(torch.nn.modules.linear.Linear\)"),
        ({"weights_prefix": "nett."}, r"starts with model.weights_prefix=nett.\nIts keys start with: net.\n"),
    ],
)
def test_a_selection_that_finds_nothing_is_refused(tmp_path, selection, message):
    state = nn.Linear(3, 2).state_dict()
    torch.save({"model": prefixed("net.", state), "ema": state, "whole": nn.Linear(3, 2)}, tmp_path / "w.pt")
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path / "w.pt", **selection)


@pytest.mark.parametrize("zipped", [True, False])
def test_other_objects_beside_the_weights_are_passed_over(tmp_path, zipped):
    state = nn.Linear(3, 2).state_dict()
    loop = collections.defaultdict(list, losses=[0.5])
    loop["itself"] = loop
    content = AttributeDict(
        state_dict=state,
        hyper_parameters=OmegaConf.create({"model": {"widths": [1, 2]}, "lr": "${model.widths}"}),
        arguments=argparse.Namespace(root=pathlib.Path("data"), activation=nn.functional.relu),
        best=np.float64(0.5),
        ema_decay=np.float32(0.99),
        random=np.random.RandomState(0).get_state(),
        recent=collections.deque([1, 2]),
        loop=loop,
    )
    torch.save(content, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    allowed = set(torch.serialization.get_safe_globals())
    if zipped or torch.__version__ < "2.15":
        torch.testing.assert_close(loaded(tmp_path / "w.pt"), state)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_nothing_that_the_file_names_is_imported_or_called(tmp_path, monkeypatch):
    source = f"open({str(tmp_path / 'imported')!r}, 'w').close()\nclass Config: pass\n"
    (tmp_path / "their_code.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    their_code = types.ModuleType("their_code")
    their_code.Config = type("Config", (), {"__module__": "their_code"})

    class WritesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "called"), "w")

    state = nn.Linear(3, 2).state_dict()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "their_code", their_code)
        torch.save({"model": state, "config": their_code.Config(), "other": WritesFile()}, tmp_path / "w.pt")
    torch.testing.assert_close(loaded(tmp_path / "w.pt"), state)
    assert {path.name for path in tmp_path.iterdir()} == {"their_code.py", "w.pt"}


def test_an_average_saved_as_a_whole_module_is_mentioned(tmp_path, caplog):
    torch.save({"model": nn.Linear(3, 2).state_dict(), "ema": nn.Linear(3, 2)}, tmp_path / "w.pt")
    loaded(tmp_path / "w.pt")
    assert "under model, ema, and those under model were taken" in caplog.text


@pytest.mark.slow
def test_an_exported_program_is_called_by_its_name(tmp_path):
    torch.export.save(torch.export.export(nn.Linear(3, 2), (torch.ones(3),)), tmp_path / "w.pt2")
    with pytest.raises(ValueError, match=r"a program of torch\.export.*model=module"):
        loaded(tmp_path / "w.pt2")


@pytest.mark.slow
def test_built_in_models_take_a_selection_and_advise_one(tmp_path):
    unet = load_smp(encoder="tu-test_resnet", pretrained=False).net.state_dict()
    torch.save({"state_dict": prefixed("net.", unet)}, tmp_path / "unet.pt")
    with pytest.raises(ValueError, match=r"They fit with model\.weights_prefix=net\.$"):
        load_smp(encoder="tu-test_resnet", weights=tmp_path / "unet.pt")
    again = load_smp(encoder="tu-test_resnet", weights=tmp_path / "unet.pt", weights_prefix="net.")
    torch.testing.assert_close(again.net.state_dict(), unet)

    save_segformer(tmp_path / "segformer", ["a", "b"])
    segformer = load_segformer(str(tmp_path / "segformer")).net.state_dict()
    file = tmp_path / "segformer/last.ckpt"
    torch.save({"ema": prefixed("net.", segformer)}, file)
    with pytest.raises(ValueError, match=r"model\.weights_key=ema"):
        load_segformer(str(file))
    with pytest.raises(ValueError, match=r"model\.weights_prefix=net\."):
        load_segformer(str(file), weights_key="ema")
    again = load_segformer(str(file), weights_key="ema", weights_prefix="net.")
    torch.testing.assert_close(again.net.state_dict(), segformer)


class UsersNet(Net):
    mean, std, classes = MEAN, STD, ("a", "b", "c")


class WithItsOwnKey(UsersNet):
    def __init__(self, weights_key):
        super().__init__()
        assert weights_key == 7


def test_a_user_s_class_gets_the_selection_unless_it_takes_the_key_itself(tmp_path):
    pixels, weight = Pixels(tmp_path), Net().head.weight
    torch.save({"model": {"head.weight": weight}, "ema": {"net.head.weight": -weight}}, tmp_path / "w.pt")
    job = [*pixels.job, f"+model._target_={__name__}.UsersNet", f"model.weights={tmp_path / 'w.pt'}"]
    run("evaluate", *job, "model.weights_key=ema", f"output_dir={tmp_path / 'a'}").refused("weights_prefix=net.")
    results = evaluate(tmp_path / "b", *job, "model.weights_key=ema", "model.weights_prefix=net.")
    assert confusion_of(results) == pixels.confusion(-MATRIX)
    results = evaluate(tmp_path / "c", *job, f"model._target_={__name__}.WithItsOwnKey", "+model.weights_key=7")
    assert confusion_of(results) == pixels.confusion()
    results = evaluate(tmp_path / "d", *job[:-1], "model.weights_key=ema")
    assert "model.weights_key has no effect" in warnings_of(results)
