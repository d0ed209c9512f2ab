"""The real commands on the simulated device."""

import pytest
import torch

from segharness.models.checkpoint import FAMILIES
from tests.helpers import results_of

from . import mps
from .cases import CASES, SEMANTIC, assert_same_scores, run_with_own_cache, skip_without, words_of, write_inputs
from .process import NAME

pytestmark = pytest.mark.slow


# docs/models.md tells the users of these releases.
OLD_TORCH_LACKS = {}
if torch.__version__ < "2.14":
    OLD_TORCH_LACKS["mask2former"] = {"aten::grid_sampler_2d_backward", "aten::native_group_norm_backward"}
    OLD_TORCH_LACKS["eomt for instances"] = {"aten::grid_sampler_2d_backward"}


@pytest.fixture(scope="module")
def root(tmp_path_factory, reef):
    return write_inputs(tmp_path_factory.mktemp("simulated"), reef)


def weights_of(folder):
    return torch.load(folder / "checkpoints/last.ckpt")["state_dict"]


@pytest.mark.parametrize("name", CASES)
def test_a_command_gives_the_cpus_results_with_few_waits_and_only_what_mps_has(name, root, simulated, tmp_path):
    case, cpu, device = CASES[name], tmp_path / "cpu", tmp_path / "device"
    skip_without(case.needs)
    words = words_of(case.command, root)
    run_with_own_cache([*words, "trainer.accelerator=cpu"], cpu).ok()
    outcome, ledger = simulated(run_with_own_cache, words, device)
    outcome.ok()
    print(ledger)

    # The probe runs one kernel, and Lightning checks the loader's length on the device.
    fixed_costs = ("segharness.engine.devices", "segharness.engine.loop")
    on_samples = [line for line in ledger.operators.values() if not line.startswith(fixed_costs)]
    assert bool(on_samples) == case.uses_device, ledger.operators
    assert_same_scores(device, cpu, case.exact)
    if "train" in case.waits:
        torch.testing.assert_close(weights_of(device), weights_of(cpu), atol=1e-5, rtol=1e-4)
    assert ledger.phases.keys() - {"other"} == case.waits.keys()
    for phase, most in case.waits.items():
        assert ledger.phases[phase].waits_per_batch <= most, (phase, ledger.phases[phase].waits)
    assert mps.missing(ledger).keys() <= OLD_TORCH_LACKS.get(name, set())


def test_every_model_family_is_trained():
    assert all(CASES[family].command.startswith("train") for family in FAMILIES)


def test_real_frames_give_the_reference_score_and_only_counts_come_back(shared_data, simulated, tmp_path):
    data = ["dataset=coralscapes", f"dataset.root={shared_data / 'coralscapes'}", "examples=0"]
    model = ["model=segformer", f"model.weights={shared_data / 'tiny_segformer'}"]
    outcome, ledger = simulated(run_with_own_cache, ["evaluate", *data, *model], tmp_path / "run")
    outcome.ok()
    print(ledger)
    results = results_of(tmp_path / "run")
    assert results["metrics"]["miou"] == pytest.approx(0.11762, abs=1e-5)
    assert f"Device: cuda:0 ({NAME})" in outcome.err
    assert results["provenance"]["devices"].items() >= {"accelerator": "cuda", "name": NAME}.items()
    # Two frames go as bytes, three a pixel and one for its label. Two 40 x 40 matrices of int64 return.
    assert ledger.phases["test"].bytes_per_batch == pytest.approx((2 * 1024 * 2048 * 4, 2 * 40 * 40 * 8), rel=1e-3)
    assert ledger.phases["test"].waits_per_batch <= SEMANTIC["test"]
