"""No resize may make an image larger than `limits.pixels`."""

import pytest

from segharness.errors import UserError
from segharness.inference.protocol import InferenceSettings
from segharness.limits import adjusted_limits


@pytest.mark.parametrize(
    ("key", "settings", "scale"),
    [("short_side", {"short_side": 8}, 1), ("size", {"mode": "resized", "size": [8, 16]}, 1), ("scales", {}, 2)],
)
def test_a_resize_past_the_limit_is_refused(key, settings, scale):
    inference = InferenceSettings(**settings)
    with adjusted_limits({"pixels": 128}):
        assert inference.input_size(4, 8, scale) == (8, 16)
    with adjusted_limits({"pixels": 127}), pytest.raises(UserError, match=rf"8 x 16 by inference.{key}.*pixels=128"):
        inference.input_size(4, 8, scale)
