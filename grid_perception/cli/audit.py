"""The `grid-perception audit` command."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import List, Optional

import typer
from typer import Argument, Option
from typing_extensions import Annotated

from grid_perception.cli._extras import require_extra
from grid_perception.cli._options import Backend, Model, Ray, Rotation, Threads, count_usable_cores
from grid_perception.inspectors import DEFAULT_BACKEND


def run_audit(
    paths: Annotated[List[Path], Argument(help="Photos, directories, videos and bags.")],
    bill: Annotated[Optional[Path], Option(help="A bill of materials, as CSV or xlsx.")] = None,
    site: Annotated[
        Optional[Path], Option(help="A site file or a list of towers, to name each count.")
    ] = None,
    output: Annotated[Path, Option(help="The directory for the page and the tables.")] = Path("audit"),
    group: Annotated[
        str, Option(help="Which photos show one structure: auto, position, folder or photo.")
    ] = "auto",
    apart: Annotated[float, Option(min=0, help="Most metres between photos of one structure.")] = 25.0,
    model: Model = None,
    threads: Threads = None,
    backend: Backend = DEFAULT_BACKEND,
    ray: Ray = None,
    rotation_deg: Rotation = "auto",
) -> None:
    """Count each kind of material, and compare with a bill. Prints one JSON line a material and billed tower.

    After an interruption, the same command resumes.
    """
    from grid_perception.batch.audit import MaterialFormatter, MaterialInspectorLoader, count_materials
    from grid_perception.batch.runner import BatchRunner
    from grid_perception.core.rotation import parse_rotation
    from grid_perception.profiles.model_settings import ModelSettings
    from grid_perception.reports.audit.bill import read_bill
    from grid_perception.reports.audit.comparison import compare_with_bill
    from grid_perception.reports.audit.outputs import write_audit
    from grid_perception.reports.audit.towers import TowerDirectory
    from grid_perception.site.model import load_site
    from grid_perception.sources import list_inputs

    bill_items = read_bill(bill) if bill else None
    towers = TowerDirectory(load_site(site).structures, bill_items or ())
    # Deduplicated by resolved path, so that a file that is given twice is counted once.
    inputs = {input_path.resolve(): input_path for path in paths for input_path in list_inputs(path)}
    loader = MaterialInspectorLoader(
        ModelSettings.from_options(model and model.expanduser().resolve(), backend)
    )
    thread_count = threads or count_usable_cores()
    with require_extra("cluster"):
        runner = BatchRunner(
            list(inputs.values()),
            MaterialFormatter(),
            loader,
            thread_count,
            ray,
            parse_rotation(rotation_deg),
        )
    with runner:
        materials, structures, errors, warnings = count_materials(runner, group, apart, towers)
        rows = compare_with_bill(structures, materials, bill_items, towers)
        page_path = write_audit(output, rows, structures, errors, towers)[0]
    for row in rows:
        print(json.dumps(row._asdict(), ensure_ascii=False))
    for rule, structure_count in Counter(structure.rule for structure in structures).items():
        print(f'{structure_count} counted by the rule "{rule}"', file=sys.stderr)
    if any(row.result == "not_located" for row in rows):
        advice = "" if site else ": give --site, or name each directory after its tower"
        warnings.append(f"some objects are in images of no identified tower{advice}")
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for error in errors:
        print(f"not counted: {error}", file=sys.stderr)
    print(f"Report: {page_path}", file=sys.stderr)
    raise typer.Exit(1 if errors else 0)
