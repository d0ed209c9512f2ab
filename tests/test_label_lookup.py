"""The fast ways from 8-bit mask values to class indices agree with a dictionary."""

import numpy as np
import pytest

from segharness import LabelSpace, UserError


@pytest.mark.parametrize(
    ("values", "ignore"),
    [
        (range(19), [255]),
        (range(19), []),
        (range(1, 40), [0]),
        (range(1, 8), [0, 255]),
        (range(3), [3]),
        (range(254), [255]),
        ([0, 255], []),
        ([254, 255], [0]),
        ([300, 1], [2]),
        ([7, 8, 11, 12, 13, 17, 19], [0, 1, 2, 3]),
    ],
)
def test_each_byte_gets_its_class_or_is_refused(values, ignore):
    labels = LabelSpace.of([f"c{value}" for value in values], list(values), ignore=ignore)
    expected = {value: index for index, value in enumerate(values) if value < 256} | dict.fromkeys(ignore, len(values))
    known = np.array([list(expected)] * 2, np.uint8).T
    assert labels.encode(known, "mask").T.tolist() == [list(expected.values())] * 2
    for value, index in expected.items():
        assert labels.encode(np.full((2, 3), value, np.uint8), "mask").tolist() == [[index] * 3] * 2
    assert labels.encode(known[:0], "mask").shape == (0, 2)
    for value in set(range(256)) - set(expected):
        with pytest.raises(UserError, match=f"outside the label space: {value}\\."):
            labels.encode(np.append(known, np.uint8(value)), "mask")
