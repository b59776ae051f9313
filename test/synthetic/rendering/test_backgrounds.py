import json

import pytest

from grid_perception.core.errors import UserError
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler


def test_training_and_holdout_splits_partition_photos(tmp_path):
    coco_file = tmp_path / "train.json"
    coco_file.write_text(json.dumps({"images": [{"file_name": f"{index}.jpg"} for index in range(20)]}))
    training_paths = set(BackgroundSampler([coco_file], held_out=False).photo_paths)
    holdout_paths = set(BackgroundSampler([coco_file], held_out=True).photo_paths)
    assert holdout_paths
    assert training_paths.isdisjoint(holdout_paths)
    assert len(training_paths | holdout_paths) == 20


def test_sampler_rejects_directory_as_coco_file(tmp_path):
    with pytest.raises(UserError, match="not a COCO file"):
        BackgroundSampler([tmp_path])
