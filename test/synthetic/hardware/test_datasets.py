import cv2
import numpy as np
import pytest

from grid_perception.synthetic.coco_writer import Label, write_coco_dataset
from grid_perception.synthetic.hardware import SCENE_DATASETS
from grid_perception.synthetic.hardware.styles import HELD_OUT_STYLES, TRAINING_STYLES
from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler

PARTS_BY_DATASET = {
    "fuse": ["fuse"],
    "plate": ["seal", "opening"],
    "component": ["disc", "damper"],
    "insulator": ["disc"],
}


def sample_instances(dataset_name, held_out):
    """Return the labelled instances in 12 scenes from each of the dataset's samplers."""
    rng = np.random.default_rng(0)
    samplers = SCENE_DATASETS[dataset_name].sampler_weights
    setups = [sample_scene(rng, held_out) for sample_scene in samplers for _ in range(12)]
    return {instance for setup in setups for mesh in setup.meshes for instance in mesh.instances}


@pytest.mark.parametrize("dataset_name", SCENE_DATASETS)
def test_training_and_held_out_styles_are_disjoint(dataset_name):
    training_styles = {instance.style for instance in sample_instances(dataset_name, held_out=False)}
    held_out_styles = {instance.style for instance in sample_instances(dataset_name, held_out=True)}
    assert not training_styles & set(HELD_OUT_STYLES.values())
    assert not held_out_styles & {style for styles in TRAINING_STYLES.values() for style in styles}
    for part in PARTS_BY_DATASET[dataset_name]:
        assert HELD_OUT_STYLES[part] in held_out_styles
        assert training_styles & set(TRAINING_STYLES[part])


def test_datasets_render_every_listed_class_except_heads():
    listed_classes = {name for dataset in SCENE_DATASETS.values() for name in dataset.class_names}
    rendered_classes = {
        instance.class_name
        for dataset_name, dataset in SCENE_DATASETS.items()
        for instance in sample_instances(dataset_name, held_out=False)
        if instance.class_name in dataset.class_names
    }
    assert listed_classes - rendered_classes == {"helmet", "no_helmet"}


@pytest.mark.parametrize("dataset_name", SCENE_DATASETS)
def test_seed_determines_image_and_labels(dataset_name):
    def generate_sample(seed):
        return next(SCENE_DATASETS[dataset_name].generate_labelled_images(seed, 1, BackgroundSampler()))

    pixels, labels = generate_sample(seed=1)
    repeated_pixels, repeated_labels = generate_sample(seed=1)
    other_pixels, _ = generate_sample(seed=2)
    assert np.array_equal(pixels, repeated_pixels)
    assert labels == repeated_labels
    assert not np.array_equal(pixels, other_pixels)


@pytest.fixture
def helmet_backgrounds(tmp_path):
    """Return a sampler of a photo that needs downscaling, with an off-centre helmet to expose flip errors."""
    pixels = np.zeros((1200, 1600, 3), np.uint8)
    cv2.rectangle(pixels, (500, 500), (699, 699), (255, 255, 255), cv2.FILLED)
    samples = [(pixels, [Label("helmet", (500, 500, 700, 700))])] * 2
    return BackgroundSampler([write_coco_dataset(tmp_path, "train", ["helmet"], samples)])


def test_ignore_region_matches_object_in_background_crop(helmet_backgrounds):
    rng = np.random.default_rng(0)
    visible_count = 0
    for _ in range(12):
        pixels, regions = helmet_backgrounds.sample_labelled_image(rng, (320, 240))
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        if len(rows):
            visible_count += 1
            assert [region.ignore for region in regions] == [True]
            expected_xyxy = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert regions[0].xyxy == pytest.approx(expected_xyxy, abs=1.5)
    assert visible_count > 6


def test_background_helmet_is_labelled_as_ignore_region(helmet_backgrounds):
    samples = SCENE_DATASETS["fuse"].generate_labelled_images(0, 6, helmet_backgrounds)
    helmet_labels = [label for _, labels in samples for label in labels if label.class_name == "helmet"]
    assert helmet_labels
    assert all(label.ignore for label in helmet_labels)
