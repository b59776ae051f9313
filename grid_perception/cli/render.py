"""The `grid-perception render` command."""

from enum import Enum
from pathlib import Path
from typing import List, Optional

from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.core.errors import UserError

CAMERA_TOPIC = "/camera/image_raw"
_DEFAULT_WIDTH = 1920


class Scene(str, Enum):
    """The synthetic scenes that `render` accepts."""

    switch = "switch"
    line = "line"
    fuse = "fuse"
    plate = "plate"
    component = "component"
    insulator = "insulator"


def run_render(
    scene: Annotated[Scene, Argument(help="What the images show.")],
    output: Annotated[Path, Argument(help="The directory for the set or the bag.")],
    seed: Annotated[int, Option(min=0, help="The same seed gives the same images.")] = 0,
    count: Annotated[int, Option(min=1, help="Images in a set.")] = 100,
    width: Annotated[
        Optional[int], Option(min=160, max=4096, help="Image width of a switch set; 1920 by default.")
    ] = None,
    held_out: Annotated[
        bool, Option("--held-out", help="Write val.json, in styles that training excludes.")
    ] = False,
    backgrounds: Annotated[
        Optional[List[Path]], Option(help="A COCO file whose photos serve as backgrounds.")
    ] = None,
    bag: Annotated[
        bool, Option("--bag", help="Write the demo's patrol or flight as a bag, not a set.")
    ] = False,
) -> None:
    """Render a labelled COCO set, or a bag, from a seed."""
    if width and (bag or scene is not Scene.switch):
        raise UserError("--width is for switch sets only")
    if bag:
        _render_bag(scene, output, seed)
        print(output)
    else:
        print(
            _render_dataset(scene, output, seed, count, width or _DEFAULT_WIDTH, held_out, backgrounds or [])
        )


def _render_bag(scene: Scene, output_directory: Path, seed: int) -> None:
    from grid_perception.sources.bag_writer import BagWriter
    from grid_perception.synthetic import conductor, switch

    if scene is Scene.switch:
        frames = switch.render_patrol_frames(seed)
    elif scene is Scene.line:
        frames = conductor.render_flight_frames(seed)
    else:
        raise UserError("--bag is for the switch and line scenes only")
    with BagWriter(output_directory) as writer:
        for frame in frames:
            writer.write_frame(CAMERA_TOPIC, frame)


def _render_dataset(
    scene: Scene,
    output_directory: Path,
    seed: int,
    image_count: int,
    switch_image_width: int,
    held_out: bool,
    background_files: List[Path],
) -> Path:
    """Write one split of a COCO dataset and return the path of its annotation file."""
    from rich.console import Console
    from rich.progress import track

    from grid_perception.synthetic import conductor, hardware, switch
    from grid_perception.synthetic.coco_writer import write_coco_dataset
    from grid_perception.synthetic.rendering.backgrounds import BackgroundSampler

    split = "val" if held_out else "train"
    annotation_path = output_directory / f"{split}.json"
    if annotation_path.exists():
        raise UserError(f"{annotation_path} exists already; a dataset is never overwritten")
    backgrounds = BackgroundSampler(background_files, held_out)
    if scene is Scene.switch:
        size_wh = switch_image_width, switch_image_width * 9 // 16
        class_names = list(switch.CLASS_NAMES)
        samples = switch.generate_labelled_images(seed, image_count, backgrounds, held_out, size_wh)
    elif scene is Scene.line:
        class_names = list(conductor.CLASS_NAMES)
        samples = conductor.generate_labelled_images(seed, image_count, backgrounds, held_out)
    else:
        dataset = hardware.SCENE_DATASETS[scene.value]
        class_names = list(dataset.class_names)
        samples = dataset.generate_labelled_images(seed, image_count, backgrounds, held_out)
    samples_with_progress = track(samples, "Rendering", image_count, console=Console(stderr=True))
    return write_coco_dataset(output_directory, split, class_names, samples_with_progress)
