import numpy as np
import pytest

from benchmarks.demo_spheres import draw_one_by_one
from segharness.demo.drawing import draw_spheres


@pytest.mark.parametrize("seed", range(5))
def test_spheres_match_a_plain_loop_also_across_the_border(seed):
    rng = np.random.default_rng(seed)
    # Whole pixels and stencil radii, so that only the rounding of depth is left to differ.
    x, y = rng.integers(-15, 75, (2, 60))
    depth, radius = rng.uniform(-40, 40, 60), np.exp(rng.integers(1, 30, 60) / 12)
    fast, plain = (draw((40, 60), x, y, depth, radius) for draw in (draw_spheres, draw_one_by_one))
    np.testing.assert_allclose(fast.depth, plain.depth, atol=1 / 8)
    assert (fast.sphere == plain.sphere).mean() > 0.995


def test_no_spheres_leave_every_pixel_empty():
    view = draw_spheres((4, 5), *np.zeros((4, 0)))
    assert view.sphere.tolist() == [[-1] * 5] * 4
    assert np.isinf(view.depth).all()
