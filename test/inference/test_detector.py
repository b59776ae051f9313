import cv2
import numpy as np
import pytest

from grid_perception.core.errors import UserError
from grid_perception.core.frame import Frame
from grid_perception.inference.detector import Detector


class StubNetwork:
    """Returns the scores and boxes that `compute_outputs` gives for the first image of a batch."""

    backend = "stub"

    def __init__(self, compute_outputs):
        self.compute_outputs = compute_outputs

    def run_batch(self, batch):
        scores, xyxy = self.compute_outputs(batch[0])
        return [np.array([scores], np.float32), np.array([xyxy], np.float32).transpose(0, 2, 1)]


def detect_white_box(pixels):
    """Return the scores and the subpixel box of the white region, using its interpolated edge values."""
    coverage = pixels[..., 0] / 255
    x, y, width, height = cv2.boundingRect((coverage > 0).astype(np.uint8))
    row, column = coverage[y + height // 2], coverage[:, x + width // 2]
    right, bottom = x + width - 1, y + height - 1
    return [[0.9], [0.0]], [[x + 1 - row[x], y + 1 - column[y], right + row[right], bottom + column[bottom]]]


def test_boxes_map_to_source_pixels_for_any_frame_size(bundle):
    detector = Detector(StubNetwork(detect_white_box), bundle.manifest)
    for width, height in [(1920, 1080), (1080, 1920), (1277, 719), (321, 243), (640, 352)]:
        pixels = np.zeros((height, width, 3), np.uint8)
        box = [width // 2, height // 3, width - 31, height - 17]
        pixels[box[1] : box[3], box[0] : box[2]] = 255
        np.testing.assert_allclose(detector.detect_frame(Frame(pixels)).xyxy, [box], atol=1)


@pytest.mark.parametrize(
    ("helmet_score", "no_helmet_score", "expected_names"),
    [(0.1, 0.1, []), (0.7, 0.4, ["helmet"]), (0.2, 0.4, ["no_helmet"]), (0.55, 0.4, [])],
)
def test_exclusive_classes_keep_highest_score_only_above_its_threshold(
    bundle, helmet_score, no_helmet_score, expected_names
):
    thresholds = {"helmet": 0.6, "no_helmet": 0.3}
    manifest = bundle.manifest.model_copy(update={"classes": list(thresholds), "thresholds": thresholds})
    network = StubNetwork(lambda _: ([[helmet_score], [no_helmet_score]], [[0, 0, 9, 9]]))
    detections = Detector(network, manifest).detect_frame(Frame(np.zeros((9, 9, 3), np.uint8)))
    assert detections.names == expected_names


def test_nan_scores_raise_user_error(bundle):
    network = StubNetwork(lambda _: ([[np.nan], [0.0]], [[0, 0, 9, 9]]))
    with pytest.raises(UserError, match="NaN"):
        Detector(network, bundle.manifest).detect_frame(Frame(np.zeros((9, 9, 3), np.uint8)))


def test_square_bundle_uses_fixed_input_size_and_rescales_boxes(bundle):
    input_shapes = []

    def record_shape_and_detect(pixels):
        input_shapes.append(pixels.shape)
        return detect_white_box(pixels)

    network = StubNetwork(record_shape_and_detect)
    detector = Detector(network, bundle.manifest.model_copy(update={"square": True, "long_side": 300}))
    pixels = np.zeros((360, 640, 3), np.uint8)
    pixels[100:200, 300:500] = 255
    for detections in (detector.detect_frame(Frame(pixels), 1280), detector.detect_batch(pixels[None])[0]):
        np.testing.assert_allclose(detections.xyxy, [[300, 100, 500, 200]], atol=1)
    assert input_shapes == [(300, 300, 3)] * 2


def test_manifest_preprocessing_is_applied_before_inference(bundle):
    pixels = np.full((32, 32, 3), 100, np.uint8)
    pixels[8:16, 4:20] = 101
    manifest = bundle.manifest.model_copy(update={"preprocessing": ("equalise",)})
    (detections,) = Detector(StubNetwork(detect_white_box), manifest).detect_batch(pixels[None])
    assert detections.xyxy.tolist() == [[4, 8, 20, 16]]


@pytest.mark.parametrize(("suppression", "expects_single_box"), [("ios", True), ("iou", False)])
def test_tiles_keep_scale_and_ios_nms_removes_fragments(bundle, suppression, expects_single_box):
    def detect_with_area_score(pixels):
        assert pixels.shape == (128, 128, 3)
        x, y, width, height = cv2.boundingRect(pixels[..., 0])
        return [[width * height / 2500], [0.0]], [[x, y, x + width, y + height]]

    pixels = np.zeros((100, 301, 3), np.uint8)
    pixels[20:60, 110:170] = 255
    overrides = {"long_side": None, "window": 128, "suppression": suppression, "max_iou": 0.7}
    detector = Detector(
        StubNetwork(detect_with_area_score), bundle.manifest.model_copy(update=overrides), 0.1
    )
    detections = detector.detect_frame(Frame(pixels))
    assert detections.xyxy[0].tolist() == [110, 20, 170, 60]
    assert (len(detections) == 1) == expects_single_box
