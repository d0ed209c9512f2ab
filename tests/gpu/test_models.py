"""Models called directly, on a GPU and on the CPU."""

import pytest
import torch

from segharness.models.detections import paste_masks
from segharness.models.dinov2_linear import load_dinov2_linear
from segharness.models.mask2former import load_mask2former
from segharness.models.maskrcnn import load_maskrcnn
from segharness.models.segformer import load_segformer
from segharness.models.smp import load_smp
from tests.models.tiny import save_dinov2, save_mask2former, save_segformer
from tests.simulated.cases import skip_without

pytestmark = pytest.mark.gpu

SEMANTIC = {
    "segformer": lambda folder: load_segformer(save_segformer(folder, 5)),
    "dinov2_linear": lambda folder: load_dinov2_linear(save_dinov2(folder)),
    "fpn": lambda folder: load_smp("fpn", pretrained=False),
}
INSTANCE = {
    "maskrcnn": lambda folder: load_maskrcnn("small", pretrained=False, min_size=96),
    "mask2former": lambda folder: load_mask2former(save_mask2former(folder, 2)),
}
NEEDS = {"fpn": "segmentation_models_pytorch", "maskrcnn": "timm"}


def on_both(model):
    images = torch.randn(2, 3, 97, 130)
    with torch.no_grad():
        return model(images), model.cuda()(images.cuda())


@pytest.mark.parametrize("name", SEMANTIC)
def test_logits_on_cuda_equal_the_cpus(name, tmp_path):
    skip_without(NEEDS.get(name, ""))
    torch.manual_seed(0)
    expected, logits = on_both(SEMANTIC[name](tmp_path))
    torch.testing.assert_close(logits.cpu(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", INSTANCE)
def test_instances_on_cuda_score_as_on_the_cpu_and_train(name, tmp_path):
    skip_without(NEEDS.get(name, ""))
    torch.manual_seed(0)
    model = INSTANCE[name](tmp_path)
    (expected, _), (found, _) = on_both(model)
    assert all(value.is_cuda for value in found.values())
    torch.testing.assert_close(found["scores"].max().cpu(), expected["scores"].max(), atol=1e-2, rtol=0)
    target = {key: value[:2] for key, value in found.items()}
    assert model.train().loss([torch.randn(3, 97, 130).cuda()], [target]).isfinite()


def test_masks_pasted_on_cuda_equal_the_cpus():
    torch.manual_seed(0)
    probabilities, boxes = (
        torch.rand(20, 1, 28, 28),
        (torch.rand(20, 2, 2) * 90).sort(dim=1).values.flatten(1),
    )
    masks = paste_masks(probabilities.cuda(), boxes.cuda(), (90, 90))
    assert (masks.cpu() == paste_masks(probabilities, boxes, (90, 90))).float().mean() > 0.9999
