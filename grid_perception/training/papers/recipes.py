"""The training recipe of each paper, and its baseline: the same recipe without the paper's contribution.

Values marked "conventional" are not given in the paper, and are the common defaults for its network.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from grid_perception.training.papers.faster_rcnn import FasterRcnn
from grid_perception.training.papers.ssd import EXTENDED_ASPECT_RATIOS, Ssd
from grid_perception.training.papers.yolo import Yolo
from grid_perception.training.recipe import Recipe
from grid_perception.training.schedule import Schedule


@dataclass(frozen=True)
class Paper:
    """A published method and the baseline with which it is compared."""

    method: Recipe
    baseline: Recipe


_SSD300 = Recipe(
    "ssd300",
    architecture=Ssd(),
    long_side=300,
    square=True,
    crop_sides=(300,),
    batch_pixels=16 * 300**2,  # conventional, as are the zoom, optimiser and learning rate
    zoom=(0.7, 1.4),
    max_roll_deg=0.0,  # Rotation would change a switch's state label.
    hue_shift_deg=0.0,
    schedule=Schedule("sgd"),
    learning_rate=2e-3,
)
_SIX_SCALES = (0.2, 0.34, 0.48, 0.62, 0.76, 0.9, 1.04)

_MOBILENET_V2_SSD = replace(
    _SSD300,
    name="mobilenet_v2_ssd",
    architecture=Ssd("separable", _SIX_SCALES, (EXTENDED_ASPECT_RATIOS,) * 6),
    batch_pixels=64 * 300**2,
    # The learning rate warms up from 0.0133 to 0.04 over 2,000 of the paper's last 10,000 steps.
    schedule=Schedule("sgd", warm_up_fraction=0.2, initial_rate_factor=0.0133 / 0.04),
    learning_rate=0.04,
)

_FASTER_RCNN = Recipe(
    "faster_rcnn",
    architecture=FasterRcnn(),
    long_side=None,
    window=1024,
    crop_sides=(1024,),
    batch_pixels=2 * 1024**2,  # conventional, as is the optimiser
    zoom=(1.0, 1.0),
    max_roll_deg=90.0,  # continuous; the paper uses only ±30°, ±60° and ±90°
    hue_shift_deg=0.0,
    schedule=Schedule("adam"),
    learning_rate=1e-4,
)

_YOLOV5 = Recipe(
    "yolov5",
    architecture=Yolo(),
    long_side=640,  # conventional, as are the zoom and the optimiser
    crop_sides=(640,),
    batch_pixels=32 * 640**2,
    zoom=(0.5, 1.5),
    max_roll_deg=0.0,
    mosaic=True,
    schedule=Schedule("adam"),
    learning_rate=1e-3,
)

PAPERS = {
    "ssd_cbam": Paper(replace(_SSD300, name="ssd_cbam", architecture=Ssd("vgg16_cbam")), _SSD300),
    "lite_ssd": Paper(
        replace(
            _SSD300,
            name="lite_ssd",
            architecture=Ssd("separable", _SIX_SCALES, aspect_ratios=None),
            preprocessing=("guided_filter", "equalise"),
        ),
        _SSD300,
    ),
    "rcf_faster_rcnn": Paper(
        replace(
            _FASTER_RCNN,
            name="rcf_faster_rcnn",
            architecture=FasterRcnn(rcf=True),
            suppression="ios",
            max_iou=0.7,
        ),
        _FASTER_RCNN,
    ),
    "mspf_dn": Paper(
        replace(
            _MOBILENET_V2_SSD,
            name="mspf_dn",
            # The paper specifies no priors. The smallest scale suits its finest feature map (stride 8).
            architecture=Ssd(
                "mspf",
                (0.08, 0.2, 0.37, 0.54, 0.76, 1.04),
                (EXTENDED_ASPECT_RATIOS,) * 5,
                use_focal_loss=True,
            ),
        ),
        _MOBILENET_V2_SSD,
    ),
    "yolov5_bifpn": Paper(
        replace(
            _YOLOV5,
            name="yolov5_bifpn",
            architecture=Yolo(bifpn_repeats=3, label_smoothing=0.1),  # both conventional
            suppression="diou",
        ),
        _YOLOV5,
    ),
}
