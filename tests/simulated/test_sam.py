"""SAM's grid and prompts on the simulated device."""

import numpy as np
import pytest
import torch

from segharness.data.instances import Instances
from segharness.data.rle_masks import RleMasks
from segharness.data.sample import Sample
from segharness.inference.instance import InstancePredictor
from segharness.inference.prompted import PromptedPredictor
from segharness.labels import LabelSpace
from segharness.models.sam import load_sam
from tests.models.test_sam import OBJECTS, SIZE, photo
from tests.models.tiny_sam import save_sam

from . import mps

pytestmark = pytest.mark.slow


@torch.no_grad()
def areas_by_prompt(weights, device):
    runs = RleMasks.from_masks(torch.from_numpy(np.array(OBJECTS)))
    truth = Instances(runs, torch.zeros(3, dtype=torch.long), torch.zeros(3, dtype=torch.bool))
    sample = Sample("bed", torch.from_numpy(np.array(photo(SIZE))).permute(2, 0, 1), truth, SIZE).to(device)
    model = load_sam(weights, points_per_side=2, pred_iou_thresh=0, stability_score_thresh=0).to(device)
    predictions = InstancePredictor(model, LabelSpace.of(["cap"]), [0]).predict([sample])
    for model.truth_prompts in ("boxes", "points"):
        predictions += PromptedPredictor(model).predict([sample])
    return [area for prediction in predictions for area in prediction.runs.areas().tolist()]


def test_every_prompt_gives_the_cpus_masks(on_device, tmp_path):
    weights = str(save_sam(tmp_path, "sam2"))
    areas, ledger = on_device(areas_by_prompt, weights, "cuda")
    assert len(areas) > 2 * len(OBJECTS)
    assert areas == pytest.approx(areas_by_prompt(weights, "cpu"), abs=2)
    assert mps.missing(ledger) == {}
