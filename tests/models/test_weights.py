import json
import os
import pickle

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from segharness.models.weights import load_weights


@pytest.fixture
def state():
    return nn.Linear(3, 2).state_dict()


def loaded(weights):
    module = nn.Linear(3, 2)
    load_weights(module, weights)
    return module.state_dict()


@pytest.mark.parametrize("container", [None, "state_dict", "model_state_dict", "model"])
@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
def test_usual_containers_and_prefixes_are_unwrapped(state, container, prefix, tmp_path):
    saved = {prefix + key: value for key, value in state.items()}
    torch.save({container: saved, "epoch": 3} if container else saved, tmp_path / "w.pt")
    torch.testing.assert_close(loaded(tmp_path / "w.pt"), state)


def test_a_prefix_that_the_model_has_itself_is_kept(state, tmp_path):
    module = nn.ModuleDict({"model": nn.Linear(3, 2)})
    torch.save({f"model.model.{key}": value for key, value in state.items()}, tmp_path / "w.pt")
    load_weights(module, tmp_path / "w.pt")
    torch.testing.assert_close(module["model"].state_dict(), state)


def test_half_precision_safetensors_become_float32_under_any_name(state, tmp_path):
    save_file({key: value.half() for key, value in state.items()}, tmp_path / "récif (1).bin")
    torch.testing.assert_close(loaded(tmp_path), {key: value.half().float() for key, value in state.items()})


def test_shards_are_joined(state, tmp_path):
    for key, value in state.items():
        save_file({key: value}, tmp_path / f"{key}.safetensors")
    index = {"weight_map": {key: f"{key}.safetensors" for key in state}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    torch.testing.assert_close(loaded(tmp_path), state)


def test_tied_weights_saved_once_are_loaded(tmp_path):
    source, target = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    save_model(source, tmp_path / "w.safetensors")
    load_weights(target, tmp_path / "w.safetensors")
    torch.testing.assert_close(target.state_dict(), source.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: {f"foo.{key}": value for key, value in state.items()},
            r"Missing keys \(2\): bias, weight\n  Unexpected keys \(2\): foo.bias, foo.weight",
        ),
        (lambda state: {"weight": state["weight"]}, r"Missing keys \(1\): bias"),
        (lambda state: {**state, "bias": torch.zeros(5)}, r"bias is \[5\] instead of \[2\]"),
        (lambda state: {"epoch": 3}, "holds no state dict"),
        (lambda state: nn.Linear(3, 2), "pickled Python object"),
    ],
)
def test_weights_that_do_not_fit_are_refused(state, change, message, tmp_path):
    torch.save(change(state), tmp_path / "w.pt")
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path / "w.pt")


@pytest.mark.parametrize("save", [torch.save, save_file])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.99])
def test_a_truncated_file_is_named(state, save, share, tmp_path):
    file = tmp_path / "cut.bin"
    save(state, file)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(ValueError, match=r"cut\.bin is truncated"):
        loaded(file)


def test_a_git_lfs_pointer_is_recognised(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        loaded(tmp_path)


def test_pickled_code_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "w.pt").write_bytes(pickle.dumps({"weight": MakesFolder()}, protocol=2))
    with pytest.raises(ValueError, match=r"pickled Python object|plain pickle"):
        loaded(tmp_path / "w.pt")
    torch.save({"weight": MakesFolder()}, tmp_path / "w.pt")
    with pytest.raises(ValueError, match="pickled Python object"):
        loaded(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("ema", lambda state: state),
        ("teacher", lambda state: {"updates": 3, "net": {f"module.{key}": value for key, value in state.items()}}),
        ("model_ema", lambda state: {"decay": 0.99, "shadow_params": list(state.values())}),
    ],
)
def test_a_file_with_a_second_set_of_weights_says_which_it_took(state, name, entry, tmp_path, caplog):
    torch.save({name: entry(nn.Linear(3, 2).state_dict()), "model": state}, tmp_path / "w.pt")
    torch.testing.assert_close(loaded(tmp_path / "w.pt"), state)
    assert f"under model, {name}, and those under model were taken" in caplog.text


def test_an_optimiser_or_an_absent_average_is_no_second_set(state, tmp_path, caplog):
    module = nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(module.parameters())
    module(torch.ones(3)).sum().backward()
    optimizer.step()
    others = {"optimizer": optimizer.state_dict(), "ema": None, "ema_decay": torch.tensor(0.99)}
    torch.save({"model": state, **others}, tmp_path / "w.pt")
    loaded(tmp_path / "w.pt")
    torch.save({"state_dict": state, "unmerged_state_dict": state, "segharness": {}}, tmp_path / "last.ckpt")
    loaded(tmp_path / "last.ckpt")
    assert caplog.messages == []
