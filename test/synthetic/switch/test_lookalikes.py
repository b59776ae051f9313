"""Tests the fittings that resemble switches."""

import numpy as np
import pytest

from grid_perception.synthetic.rendering.view import sample_view
from grid_perception.synthetic.switch.layouts import PanelBuilder
from grid_perception.synthetic.switch.lookalikes import sample_lookalike


@pytest.mark.parametrize("held_out", [False, True])
def test_lookalikes_are_drawn_without_a_switch_label(held_out):
    background = np.zeros((120, 160, 3), np.uint8)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        builder = PanelBuilder(rng, sample_view(rng, (160, 120), 1.0))
        empty_pixels, _ = builder.panel.render(builder.view, background.copy())
        centre_mm = builder.view.unproject_to_plane(np.array([[80.0, 60.0]]))[0]
        builder.add_fitting(sample_lookalike(rng, held_out), tuple(centre_mm))
        pixels, ground_truths = builder.panel.render(builder.view, background.copy())
        assert not ground_truths
        assert (np.abs(pixels.astype(int) - empty_pixels).max(axis=2) > 10).sum() > 30
