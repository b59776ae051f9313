import json

import pytest

from grid_perception.cli.render import Scene, run_render
from grid_perception.core.errors import UserError
from grid_perception.sources import read_frames
from grid_perception.training.data.formats import read_dataset


@pytest.mark.parametrize(
    ("scene", "width"), [(scene, 320 if scene is Scene.switch else None) for scene in Scene]
)
def test_rendered_dataset_loads_for_training(tmp_path, scene, width):
    run_render(scene, tmp_path, count=3, width=width)
    dataset = read_dataset(tmp_path)
    assert len(dataset.photos) == 3 and any(photo.labels for photo in dataset.photos)


def test_held_out_split_is_added_and_existing_split_is_not_overwritten(tmp_path):
    run_render(Scene.switch, tmp_path, count=1, width=320)
    run_render(Scene.switch, tmp_path, count=2, width=320, held_out=True)
    for split, expected_count in (("train", 1), ("val", 2)):
        assert len(json.loads((tmp_path / f"{split}.json").read_text())["images"]) == expected_count
    with pytest.raises(UserError, match="exists already"):
        run_render(Scene.switch, tmp_path, count=1)


@pytest.mark.parametrize(("options", "option_name"), [({"bag": True}, "--bag"), ({"width": 320}, "--width")])
def test_hardware_scene_rejects_bag_and_width_options(tmp_path, options, option_name):
    with pytest.raises(UserError, match=option_name):
        run_render(Scene.fuse, tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_rendered_bag_has_increasing_stamps(tmp_path):
    run_render(Scene.switch, tmp_path / "patrol", bag=True)
    stamps_ns = [frame.stamp_ns for frame in read_frames(tmp_path / "patrol")]
    assert stamps_ns == sorted(set(stamps_ns)) and stamps_ns[-1] - stamps_ns[0] > 4e9
