"""Objects are augmented as runs, and the hue by numpy. Both must give the very tensors that torchvision gives."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from benchmarks.dense_examples import dense_example
from segharness.data.augment import Augment
from segharness.data.colour_jitter import jitter_colours, shift_hue
from segharness.data.instances import InstanceData, Instances
from segharness.data.mask_geometry import resize_masks
from segharness.data.rle_masks import RleMasks
from segharness.data.sample import Sample
from segharness.parts import Part


def scene(seed):
    """Overlapping objects with holes, some of them crowds, empty or as large as the image."""
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 100, 2).tolist()
    masks = np.zeros((seed % 7, height, width), bool)
    for mask in masks:
        (top, bottom), (left, right) = (np.sort(random.integers(-30, 100, 2).clip(0)) for _ in range(2))
        mask[top:bottom, left:right] = True
        mask &= random.random(mask.shape) < random.choice([0.1, 0.9, 1])
    runs = RleMasks.from_masks(torch.from_numpy(masks))
    truth = Instances.of(runs, random.integers(2, size=len(masks)).tolist(), (random.random(len(masks)) < 0.2).tolist())
    image = torch.from_numpy(random.integers(256, size=(height, width, 3), dtype=np.uint8)).permute(2, 0, 1)
    return Sample("bed", image, truth, (height, width))


def erase_in_place(image, masks):
    rows = int(torch.randint(image.shape[1], ()))
    image[:, :rows], masks[:, :rows] = 0, 0
    return image.transpose(1, 2), masks.transpose(1, 2)


OPTIONS = {
    "nothing": Augment(),
    "the default recipe": Augment(flip=True, colour=0.2),
    "resizing": Augment(resize=[41, 82], vertical_flip=True),
    "scaled crops": Augment(scale=[0.1, 3], crop=24, flip=True, vertical_flip=True),
    "rotation": Augment(scale=[0.5, 2], rotation=180, crop=60, colour=1),
    "a user's transform": Augment(crop=50, flip=True, part=Part("augment", "mine.erase", erase_in_place)),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_example_equals_that_of_full_size_masks(name):
    for seed in range(42):
        sample, focus = scene(seed), [None, 0, 1][seed % 3]
        torch.manual_seed(seed)
        image, target = dense_example(sample, OPTIONS[name], focus)
        torch.manual_seed(seed)
        example = InstanceData().augment_sample(sample, OPTIONS[name], focus)
        torch.testing.assert_close((example.image, example.truth.as_tensors()), (image, target), atol=0, rtol=0)
        assert torch.equal(example.truth.runs.table, RleMasks.from_masks(target["masks"]).table)


@pytest.mark.parametrize("other_side", [1, 200])
def test_resizing_breaks_ties_between_two_pixels_as_torch_does(other_side):
    for old in range(2, 30, 2):
        stripes = (torch.arange(old) % 2).to(torch.uint8).expand(2, 3, old).contiguous()
        for new in range(1, 100, 4):
            resized = resize_masks(RleMasks.from_masks(stripes.bool()), [other_side, new])
            assert torch.equal(resized.masks(), resize_masks(stripes, [other_side, new]).bool())


@pytest.mark.parametrize("turns", [-0.5, -0.0173, -1e-9, 0, 0.025, 1 / 3])
def test_the_hue_is_torchvisions(turns):
    levels = torch.tensor([0, 1, 2, 254, 255, *range(3, 254, 7)], dtype=torch.uint8)
    colours = torch.cartesian_prod(levels, levels, levels).T.reshape(3, len(levels), -1)
    assert torch.equal(shift_hue(colours, turns), v2.functional.adjust_hue(colours, turns))


@pytest.mark.parametrize("seed", range(4))
def test_the_jitter_of_a_decoded_image_of_several_bands_is_torchvisions(seed):
    image = torch.from_numpy(np.random.default_rng(seed).integers(256, size=(211, 333, 3), dtype=np.uint8))
    torch.manual_seed(seed)
    expected = v2.ColorJitter(0.4, 0.4, 0.4, 0.05)(image.permute(2, 0, 1))
    torch.manual_seed(seed)
    assert torch.equal(jitter_colours(image.permute(2, 0, 1), 0.4), expected)
