import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from segharness.data.coralscapes import LABELS
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from segharness.inference import upsampling
from segharness.inference.channels import LabelMismatch, match_channels
from segharness.inference.protocol import InferenceSettings
from segharness.labels import LabelSpace
from tests.helpers import warning_texts
from tests.inference.spy import FIVE, PROTOCOLS, Spy, noise, predict, sample
from tests.stubs import STEP, Oracle


def stretch(maps, size):
    return functional.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)


@torch.no_grad()
def plain_probabilities(model, image, inference):
    """The protocol written out, with full-size tensors and one tile at a time."""
    total = 0
    for scale, flipped in inference.augmentations:
        height, width = (int(side * scale + 0.5) for side in inference.size or image.shape[1:])
        seen = stretch((image[None] / 255 - 0.5) / 0.5, (height, width))
        seen = seen.flip(-1) if flipped else seen
        if side := inference.window:
            seen = functional.pad(seen, (0, max(side - width, 0), 0, max(side - height, 0)))
            bell = torch.exp(-(torch.linspace(-4, 4, side) ** 2) / 2) ** (inference.blend == "gaussian")
            sums, weights = torch.zeros(1, 5, *seen.shape[2:]), torch.zeros(seen.shape[2:])
            rows, columns = ({min(at, n - side) for at in range(0, n, inference.step)} for n in seen.shape[2:])
            for where in [(..., slice(y, y + side), slice(x, x + side)) for y in rows for x in columns]:
                sums[where] += stretch(model(seen[where]), (side, side)) * bell[:, None] * bell
                weights[where] += bell[:, None] * bell
            logits = (sums / weights)[..., :height, :width]
        else:
            logits = stretch(model(seen), (height, width))
        total += stretch(logits.flip(-1) if flipped else logits, image.shape[1:]).softmax(1)[0]
    return total / len(inference.augmentations)


@pytest.mark.parametrize("inference", PROTOCOLS)
def test_every_protocol_equals_its_plain_form_whatever_the_batch(inference):
    samples = [noise(*size) for size in [(32, 48), (32, 48), (5, 40), (37, 21), (32, 48)]]
    expected = [plain_probabilities(Spy(), own.image, inference) for own in samples]
    for batch_size in (1, 5):
        for prediction, plain in zip(predict(Spy(), samples, inference, batch_size=batch_size), expected, strict=True):
            assert torch.equal(prediction.labels.long(), plain.argmax(0))
    detailed = predict(Spy(), samples, inference, needs=["probabilities", "confidence"])
    for prediction, plain in zip(detailed, expected, strict=True):
        torch.testing.assert_close(prediction.probabilities, plain, atol=1e-4, rtol=0)
        torch.testing.assert_close(prediction.confidence, plain.amax(0), atol=1e-4, rtol=0)


def test_the_model_sees_rgb_normalised_once_at_the_image_s_own_size():
    model, red = Spy(), np.zeros((3, 64, 96))
    red[0] = 255
    (prediction,) = predict(model, [sample(red)])
    assert model.seen[0].shape == (1, 3, 64, 96)
    assert model.seen[0][0].flatten(1).unique(dim=1).tolist() == [[1], [-1], [-1]]
    assert prediction.labels.numel() == 6144


def test_tiles_of_several_images_share_a_forward_pass():
    model = Spy()
    predict(model, [noise(16, 48), noise(16, 32)], InferenceSettings("tiled", window=16), batch_size=4)
    assert [len(batch) for batch in model.seen] == [4, 1]


def test_a_prediction_does_not_depend_on_a_larger_batch_mate():
    class AboveTheMean(Oracle):
        def forward(self, images):
            above = images[:, :1] - images.mean(dim=(1, 2, 3), keepdim=True)
            return torch.cat([-above, above], dim=1)

    samples = [sample([[10, 20], [10, 20]]), noise(4, 4)]
    assert predict(AboveTheMean(), samples, labels=user_labels(["a", "b"]))[0].labels.tolist() == [[0, 1], [0, 1]]


def test_an_image_smaller_than_the_window_is_padded_and_cropped_again():
    class Strict(Oracle):
        def forward(self, images):
            assert images.shape[2:] == (16, 16)
            return super().forward(images)

    truths = [np.random.default_rng(0).integers(5, size=size) for size in [(5, 7), (5, 40)]]
    predictions = predict(
        Strict(5), [sample(t * STEP) for t in truths], InferenceSettings("tiled", window=16, stride=12)
    )
    assert [prediction.labels.tolist() for prediction in predictions] == [truth.tolist() for truth in truths]


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1024, 2048), (10_000, 10_000)])
def test_no_upsample_reaches_two_to_the_31_elements(size, monkeypatch):
    outputs, real = [], functional.interpolate
    monkeypatch.setattr(functional, "interpolate", lambda *a, **k: outputs.append(real(*a, **k)) or outputs[-1])
    for logits in torch.empty(26, 40, size[0] // 4, size[1] // 4, device="meta")[:2]:
        assert upsampling.upsampled_argmax(logits, size).shape == upsampling.resize(logits, size).shape[1:] == size
    assert 0 < max(output.numel() for output in outputs) < 2**31


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 2, 3, 4, 8, 16]), st.booleans())
def test_labels_equal_those_of_the_plain_upsample_ties_included(classes, height, width, factor, in_chunks):
    # Whole numbers make the mixes exact for powers of two, and ties common.
    logits = torch.randint(4, (classes, height, width), generator=torch.Generator().manual_seed(classes)).float()
    size = (height * factor, width * factor)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upsampling, "_MAX_ELEMENTS", 7 * size[0] * size[1] if in_chunks else 2**27)
        patch.setattr(upsampling, "_CACHED_LOGITS", 1 if in_chunks else 2**20)
        labels = upsampling.upsampled_argmax(logits, size).long()
    plain = stretch(logits[None], size)[0]
    if factor == 3:
        torch.testing.assert_close(plain.gather(0, labels[None])[0], plain.amax(0))
    else:
        assert torch.equal(labels, plain.argmax(0))


@pytest.mark.parametrize("classes", [1, 63, 64, 255, 256, 511, 1500])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_argmax_takes_the_first_highest_of_any_number_of_classes_in_either_memory_order(classes, dtype):
    # Pixel k has its highest value in channel k, and, of over 300 classes, again in channel k + 300.
    maps = torch.eye(classes, dtype=dtype)[:, None] + torch.eye(classes, dtype=dtype).roll(300, 0).tril(-1)[:, None]
    for ordered in (maps, maps.permute(1, 2, 0).contiguous().permute(2, 0, 1)):
        labels = upsampling.argmax(ordered)
        assert labels.dtype == upsampling.index_type(classes)
        assert labels.tolist() == [list(range(classes))]


@pytest.mark.parametrize(
    ("logits", "words"), [(torch.full((1, 5, 2, 2), torch.nan), "NaN"), (torch.ones(1, 4, 2, 2), "shape"), ({}, "dict")]
)
def test_logits_that_cannot_be_scored_are_refused(logits, words):
    model = Spy()
    model.forward = lambda images: logits
    with pytest.raises(UserError, match=words):
        predict(model, [noise(8, 8)])


def test_outputs_match_by_name_then_by_class_order_or_mask_value():
    assert match_channels(["C", "a", "b", "e", "d"], FIVE).classes == (2, 0, 1, 4, 3)
    assert match_channels([None] * 40, LABELS).classes == (39, *range(39))
    assert match_channels([None] * 39, LABELS).classes == tuple(range(39))
    with warning_texts() as warnings:
        assert match_channels(["a", "b", "c", "d", "eee"], FIVE).classes == (0, 1, 2, 3, 4)
    assert "'eee' against 'e'" in warnings[0]


def test_the_ignored_output_can_be_left_out_of_the_argmax():
    labels = LabelSpace.of(["none", "a", "b"], ignore=[0], predict_ignored=False)
    assert predict(Oracle(3), [sample([[0, STEP, 2 * STEP]])], labels=labels)[0].labels.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("outputs", [[None] * 4, [None] * 6, list("vwxyz"), ["b", "a", "c", "d", "z"], list("abcdd")])
def test_outputs_that_do_not_fit_are_refused(outputs):
    with pytest.raises(LabelMismatch):
        match_channels(outputs, FIVE)
