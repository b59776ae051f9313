"""The built-in object classes: their tasks, their groups and the alarms that they raise.

A bundle may also have custom classes, which are detected and published but raise no alarm.
The order of each tuple defines class ids in detections and synthetic datasets, so append new classes.
"""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import NamedTuple, Sequence

from grid_perception.core.translation import N_

_logger = logging.getLogger(__name__)

# The switch detector has one class. The inspector assigns a state class from the regressed handle angle.
SWITCH_DETECTOR_CLASSES = ("switch",)
SWITCH_INTERMEDIATE = "switch_intermediate"
SWITCH_UNREADABLE = "switch_unreadable"
SWITCH_STATE_CLASSES = ("switch_horizontal", "switch_vertical", SWITCH_INTERMEDIATE, SWITCH_UNREADABLE)

INSULATOR_CLASSES = ("insulator", "insulator_broken", "insulator_flashover")
COMPONENT_CLASSES = (*INSULATOR_CLASSES, "suspension_clamp", "damper", "cross_arm", "fitting")
# These classes have no renderer, and are trained on real photos only.
INSULATOR_CRACK = "insulator_crack"
BIRD_NEST = "bird_nest"
FOREIGN_OBJECT = "foreign_object"
SHEATH_DAMAGE = "sheath_damage"
# On defect classes ROI refinement adds false positives, since they were trained on low-resolution photos.
ROI_REFINEMENT_CLASSES = ("insulator", "damper", "suspension_clamp", "fitting")

BROKEN_STRAND = "broken_strand"
LOOSE_STRAND = "loose_strand"
STRAND_CLASSES = (BROKEN_STRAND, LOOSE_STRAND)

HEAD_CLASSES = ("helmet", "no_helmet")
SAFETY_CLASSES = (*HEAD_CLASSES, "fuse_closed", "fuse_open", "plate_sealed", "plate_unsealed")

CLASSES_BY_TASK: dict[str, tuple[str, ...]] = {
    "switch": (*SWITCH_DETECTOR_CLASSES, *SWITCH_STATE_CLASSES),
    "component": (*COMPONENT_CLASSES, INSULATOR_CRACK, BIRD_NEST, FOREIGN_OBJECT),
    "strand": (*STRAND_CLASSES, SHEATH_DAMAGE),
    "safety": SAFETY_CLASSES,
}
BUILT_IN_CLASSES = frozenset(name for class_names in CLASSES_BY_TASK.values() for name in class_names)

# The terms by which a bill of materials refers to each class that an audit counts.
MATERIAL_SYNONYMS: dict[str, tuple[str, ...]] = {
    "insulator": ("insulator", "insulator string", "绝缘子", "绝缘子串"),
    "cross_arm": ("cross arm", "crossarm", "横担"),
    "fitting": ("fitting", "金具"),
    "suspension_clamp": ("suspension clamp", "悬垂线夹"),
    "damper": ("damper", "防震锤", "防振锤"),
}
MATERIAL_CLASSES = tuple(name for name in COMPONENT_CLASSES if name in MATERIAL_SYNONYMS)


class AlarmEvidence(NamedTuple):
    """Maps a class to the alarm kind that its detections raise or clear."""

    alarm_kind: str
    violation_message: str | None  # the alarm's message; None if the class shows the normal state


# "insulator" clears no alarm, since the damaged side may face away from the camera.
# Switch alarms depend on the handle angle and the site file, not on the class.
ALARM_EVIDENCE_BY_CLASS = {
    "no_helmet": AlarmEvidence("no_helmet", N_("A person has no helmet")),
    "helmet": AlarmEvidence("no_helmet", None),
    "fuse_open": AlarmEvidence("fuse_open", N_("A drop-out fuse is open")),
    "fuse_closed": AlarmEvidence("fuse_open", None),
    "plate_unsealed": AlarmEvidence("plate_unsealed", N_("A base plate is not sealed")),
    "plate_sealed": AlarmEvidence("plate_unsealed", None),
    BROKEN_STRAND: AlarmEvidence("strand_defect", N_("A conductor has a broken strand")),
    LOOSE_STRAND: AlarmEvidence("strand_defect", N_("A conductor has a loose strand")),
    "insulator_broken": AlarmEvidence("insulator_defect", N_("An insulator is broken")),
    "insulator_flashover": AlarmEvidence("insulator_defect", N_("An insulator has flashover marks")),
    INSULATOR_CRACK: AlarmEvidence("insulator_defect", N_("An insulator is cracked")),
    SHEATH_DAMAGE: AlarmEvidence("strand_defect", N_("A conductor has a damaged sheath")),
    BIRD_NEST: AlarmEvidence("line_obstruction", N_("A bird's nest is on the line")),
    FOREIGN_OBJECT: AlarmEvidence("line_obstruction", N_("A foreign object is on the line")),
}
# These kinds have no class for their normal state, so only an operator closes their alarms.
LINE_DEFECT_KINDS = ("strand_defect", "insulator_defect", "line_obstruction")
DEFECT_CLASSES_BY_KIND = {
    kind: tuple(name for name, evidence in ALARM_EVIDENCE_BY_CLASS.items() if evidence.alarm_kind == kind)
    for kind in LINE_DEFECT_KINDS
}
DEFECT_KIND_BY_CLASS = {name: kind for kind, names in DEFECT_CLASSES_BY_KIND.items() for name in names}

# Classes that can raise an alarm. They trigger an evidence image and are drawn in red.
VIOLATION_CLASSES = frozenset(
    {name for name, evidence in ALARM_EVIDENCE_BY_CLASS.items() if evidence.violation_message}
    | {SWITCH_INTERMEDIATE}
)


def is_fault_class(class_name: str) -> bool:
    """Return whether a review covers the class: whether it raises an alarm, or is a custom class."""
    return class_name in VIOLATION_CLASSES or class_name not in BUILT_IN_CLASSES


def get_detector_class(class_name: str) -> str:
    """Return the class that the detector is trained on, which is `switch` for each switch state."""
    return SWITCH_DETECTOR_CLASSES[0] if class_name in SWITCH_STATE_CLASSES else class_name


def check_bundle_classes(task: str, class_names: Sequence[str], bundle_directory: Path) -> None:
    """Log the classes of a bundle that are not built in, and therefore raise no alarm.

    Custom classes are valid, so no bundle is rejected. They are logged at INFO level, except in two cases
    in which a user could wrongly expect alarms, which are logged at WARNING level: a name differs from
    a built-in one only in case or separators, or the bundle has no built-in class.

    Args:
        task: The bundle's task.
        class_names: The classes in the bundle's manifest.
        bundle_directory: Identifies the bundle in the log messages.
    """
    if task == "switch":  # Switch alarms do not depend on the detector's class names.
        return
    custom_names = [name for name in class_names if name not in BUILT_IN_CLASSES]
    if not custom_names:
        return
    built_in_by_normalised_name = {_normalise_name(name): name for name in BUILT_IN_CLASSES}
    for name in custom_names:
        built_in_name = built_in_by_normalised_name.get(_normalise_name(name))
        if built_in_name is not None:
            _logger.warning(
                "bundle %s: class %r is treated as a custom class; the built-in class is spelled %r",
                bundle_directory,
                name,
                built_in_name,
            )
    _logger.log(
        logging.WARNING if len(custom_names) == len(class_names) else logging.INFO,
        "bundle %s: custom classes are detected but raise no alarm: %s",
        bundle_directory,
        ", ".join(custom_names),
    )


def _normalise_name(class_name: str) -> str:
    return re.sub(r"[\s_-]", "", class_name.lower())
