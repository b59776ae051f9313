"""The `grid-perception report` command."""

from pathlib import Path
from typing import Optional

from typer import Argument, BadParameter, Option
from typing_extensions import Annotated

from grid_perception.core.translation import DEFAULT_LANGUAGE, LANGUAGES


def _check_language(language: str) -> str:
    if language not in LANGUAGES:
        raise BadParameter(f"choose from {', '.join(LANGUAGES)}")
    return language


Language = Annotated[str, Option(callback=_check_language, help=f"Of the report: {' or '.join(LANGUAGES)}.")]


def run_report(
    journal: Annotated[
        Optional[Path], Argument(help="The journal's directory; by default, the alarm node's.")
    ] = None,
    output: Annotated[
        Path, Option(help="The page, or a directory for it. The other files go beside it.")
    ] = Path("report.html"),
    max_age_h: Annotated[
        float, Option(min=0, help="A visit or fault-free result that is older counts as not seen.")
    ] = 24,
    language: Language = DEFAULT_LANGUAGE,
    data_dir: Annotated[Optional[Path], Option(help="The same as JOURNAL.")] = None,
) -> None:
    """Write the patrol report and, for a line inspection, the work list. Prints the files' paths."""
    from grid_perception.journal.database import open_journal
    from grid_perception.journal.files import find_default_data_dir
    from grid_perception.reports.patrol import write_report
    from grid_perception.reports.work_list.model import has_work_list
    from grid_perception.reports.work_list.outputs import write_work_list

    data_dir = journal or data_dir or find_default_data_dir()
    paths = write_report(data_dir, output, max_age_h, language)
    with open_journal(data_dir) as opened_journal:
        is_line_inspection = has_work_list(opened_journal)
    if is_line_inspection:
        page_path = paths[0]
        prefix = "" if page_path.stem == "report" else f"{page_path.stem}-"
        paths += write_work_list(data_dir, page_path.parent, max_age_h, language, prefix)
    for path in paths:
        print(path)
