"""Operators' reviews of findings: a verdict, and corrections to the labels of the evidence image."""

import math
import time
from pathlib import Path
from typing import Dict, Literal, Optional, Sequence, Tuple, Union

from pydantic import Field, ValidationError

from grid_perception.alarms.records import Alarm, AlarmState, Evidence, OperatorCommand, Record
from grid_perception.alarms.storage import JournalBatch
from grid_perception.core.errors import UserError
from grid_perception.core.translation import N_
from grid_perception.journal.command_queue import submit_command
from grid_perception.journal.database import Journal, open_journal
from grid_perception.journal.schema import REVIEW_PREFIX
from grid_perception.site.model import Box

ReviewVerdict = Literal["confirmed", "rejected"]

MAX_ADDED_BOX_COUNT = 500
MAX_CLASS_NAME_LENGTH = 100


class LabelledBox(Record):
    """An object that an operator has labelled."""

    class_name: str
    box: Box  # x1, y1, x2, y2 in the pixels of `Evidence.size_wh`, like `Evidence.box`


class Review(Record):
    """An operator's review of one alarm's evidence. The field names are the keys of the stored JSON."""

    alarm_id: str
    evidence: Evidence  # as reviewed; an alarm that is raised again gets other evidence
    verdict: ReviewVerdict
    box: Optional[Box] = None  # the moved box, or None if `evidence.box` is unchanged
    class_name: str = ""  # the changed class, or ""; with a rejection, what the object really is
    added_boxes: Tuple[LabelledBox, ...] = ()
    is_complete: bool = False  # whether the operator states that the image shows no other fault
    user: str
    note: str = ""
    reviewed_ns: int = Field(default_factory=time.time_ns)  # wall clock


def submit_review(
    data_dir: Union[Path, str],
    alarm_id: str,
    verdict: ReviewVerdict,
    user: str,
    *,
    picture: Optional[str] = None,
    box: Optional[Box] = None,
    class_name: str = "",
    added_boxes: Sequence[LabelledBox] = (),
    is_complete: bool = False,
    note: str = "",
) -> Review:
    """Store a review in place of any earlier one, and confirm or reject the alarm if it is open.

    It blocks until both are on the disk, whether or not an alarm node is running.

    Args:
        picture: The `Evidence.picture` that the operator saw, or None to skip that check.
            The other arguments are fields of `Review`.

    Raises:
        UserError: If the alarm is unknown, has no box or has other evidence by now, if a label is invalid,
            or if the journal is read-only or the alarm node does not reply.
    """
    with open_journal(data_dir) as journal:
        alarm = journal.read_alarm(alarm_id)
        if alarm is None:
            raise UserError(N_("no alarm has the id {name}").format(name=repr(alarm_id)))
        if picture not in (None, alarm.evidence.picture):
            raise UserError(N_("{name} has a new evidence image; review that one").format(name=alarm_id))
        try:
            review = Review(
                alarm_id=alarm_id,
                evidence=alarm.evidence,
                verdict=verdict,
                box=box,
                class_name=class_name,
                added_boxes=tuple(added_boxes),
                is_complete=is_complete,
                user=user.strip(),
                note=note,
            )
        except ValidationError as error:
            details = error.errors()[0]
            raise UserError(f"the review's {details['loc'][0]} is invalid: {details['msg']}") from error
        _validate_review(review)
        if alarm.state is not AlarmState.NORMAL:
            verb: Literal["confirm", "reject"] = "confirm" if verdict == "confirmed" else "reject"
            submit_command(journal, OperatorCommand(verb=verb, target=alarm_id, user=user, note=note))
        review = review.model_copy(update={"reviewed_ns": time.time_ns()})
        name = f"{REVIEW_PREFIX}{alarm.evidence.picture}:{alarm_id}"
        journal.write_batch(JournalBatch(metadata={name: review.model_dump(mode="json")}))
    return review


def read_reviews(journal: Journal) -> Dict[Tuple[str, str], Review]:
    """Return the reviews that `submit_review` stored, by `get_review_key`."""
    reviews = map(Review.model_validate, journal.read_metadata(REVIEW_PREFIX).values())
    return {(review.alarm_id, review.evidence.picture): review for review in reviews}


def get_review_key(alarm: Alarm) -> Tuple[str, str]:
    """Return the key of the review of the alarm's present evidence: its id, and the name of its image."""
    return alarm.id, alarm.evidence.picture


def resolve_review(alarm: Alarm, stored_review: Optional[Review]) -> Optional[Review]:
    """Return the review that is in force for the alarm's evidence, or None if it has no verdict.

    That is `stored_review`, unless a later operator command has changed or withdrawn the verdict.
    """
    if stored_review and (
        stored_review.verdict == alarm.verdict or stored_review.reviewed_ns >= alarm.user_ns
    ):
        return stored_review
    if not alarm.verdict:
        return None
    return Review(
        alarm_id=alarm.id,
        evidence=alarm.evidence,
        verdict=alarm.verdict,
        user=alarm.user,
        reviewed_ns=alarm.user_ns,
    )


def _validate_review(review: Review) -> None:
    if not review.user:
        raise UserError("a review needs a user name")
    if review.evidence.box is None:
        message = N_("cannot review {name}: it was not raised by a detection")
        raise UserError(message.format(name=review.alarm_id))
    if len(review.added_boxes) > MAX_ADDED_BOX_COUNT:
        message = N_("a review adds at most {limit} boxes, not {count}")
        raise UserError(message.format(limit=MAX_ADDED_BOX_COUNT, count=len(review.added_boxes)))
    class_names = [label.class_name for label in review.added_boxes]
    for name in class_names + ([review.class_name] if review.class_name else []):
        if not (name.strip() and name.isprintable() and len(name) <= MAX_CLASS_NAME_LENGTH):
            message = N_("a class name has 1 to {limit} printable characters")
            raise UserError(message.format(limit=MAX_CLASS_NAME_LENGTH))
    width, height = review.evidence.size_wh
    for box in filter(None, [review.box, *(label.box for label in review.added_boxes)]):
        x1, y1, x2, y2 = box
        if not (math.isfinite(sum(box)) and max(x1, 0) < min(x2, width) and max(y1, 0) < min(y2, height)):
            message = N_("the box {box} covers no part of the {width}x{height} frame")
            raise UserError(message.format(box=list(box), width=width, height=height))
