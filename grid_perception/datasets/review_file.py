"""The file `review.json`, which holds what the label formats cannot: rejections and unreviewed regions."""

from typing import Dict, List, Literal

from pydantic import BaseModel

from grid_perception.site.model import Box

REVIEW_FILE_NAME = "review.json"  # CVAT would read a name with an underscore as COCO annotations.


class Finding(BaseModel):
    """A box that a detector reported, in the pixels of the exported image."""

    class_name: str
    box: Box


class ImageReview(BaseModel):
    """The verdicts on one image, and whether the rest of it is known to show no fault."""

    confirmed: List[Finding]  # the labels that are unchanged detections
    hard_negatives: List[Finding]
    is_complete: bool


class ReviewFile(BaseModel):
    """The reviews of an exported dataset."""

    format_version: Literal[1] = 1
    images: Dict[str, ImageReview] = {}  # by the file's stem
