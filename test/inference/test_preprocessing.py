import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from grid_perception.inference.preprocessing import apply_guided_filter, equalise_histogram


def make_noisy_step_edge():
    step = np.where(np.arange(32) < 16, 60, 200)[None, :, None]
    return (step + np.random.default_rng(0).normal(0, 4, (32, 32, 3))).astype(np.uint8)


def test_guided_filter_equals_mean_of_window_ridge_regressions():
    values = make_noisy_step_edge()[..., 0].astype(float)
    predictions = []
    for window in sliding_window_view(values[8:17, 11:20], (5, 5)).reshape(25, 25):
        # Regress the window on itself, with a ridge penalty of 10 ** 2 per pixel on the slope.
        design_matrix = np.vstack([np.column_stack([window, np.ones(25)]), [10 * 25**0.5, 0]])
        slope, offset = np.linalg.lstsq(design_matrix, np.append(window, 0), rcond=None)[0]
        predictions.append(slope * values[12, 15] + offset)
    assert apply_guided_filter(make_noisy_step_edge())[12, 15, 0] == round(np.mean(predictions))


def test_guided_filter_smooths_noise_and_preserves_edge():
    filtered = apply_guided_filter(make_noisy_step_edge()).astype(float)
    assert filtered[:, :12].std() < 1.5 and (filtered[:, 16] - filtered[:, 15]).mean() > 130


def test_equalisation_spreads_four_grey_levels_evenly():
    grey_image = np.repeat(np.uint8([[100, 101], [105, 120]])[..., None], 3, axis=2)
    assert equalise_histogram(grey_image).reshape(4, 3).tolist() == [
        [level] * 3 for level in (0, 85, 170, 255)
    ]
