"""The `grid-perception console` command."""

import contextlib
import logging
import signal
import threading
from pathlib import Path
from typing import List, Optional

from typer import Argument, Option
from typing_extensions import Annotated


def run_console(
    data_dirs: Annotated[
        Optional[List[Path]], Argument(help="The journals' directories; by default, the alarm node's.")
    ] = None,
    host: Annotated[str, Option(help="Address to listen on. Any but loopback needs accounts.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="TCP port; 0 selects a free one.")] = 8080,
    allow_host: Annotated[
        Optional[List[str]], Option(help="A further host name by which browsers reach it. Needs accounts.")
    ] = None,
    accounts: Annotated[Optional[Path], Option(help="The account file; by default, the user's own.")] = None,
    tls_certificate: Annotated[Optional[Path], Option(help="A PEM certificate chain; enables HTTPS.")] = None,
    tls_key: Annotated[Optional[Path], Option(help="Its private key, if that is another file.")] = None,
) -> None:
    """Serve the operator's console for one or more journals, without ROS, until interrupted."""
    from grid_perception.console.journal_source import open_sources
    from grid_perception.console.server import serve_console
    from grid_perception.console.settings import ConsoleSettings
    from grid_perception.journal.files import find_default_data_dir

    logging.basicConfig(format="%(levelname)s: %(message)s")
    settings = ConsoleSettings(
        host=host,
        port=port,
        allowed_hosts=allow_host or [],
        accounts=str(accounts or ""),
        tls_certificate=str(tls_certificate or ""),
        tls_key=str(tls_key or ""),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sources = open_sources(data_dirs or [find_default_data_dir()])
    with contextlib.suppress(KeyboardInterrupt), serve_console(settings, sources) as url:
        print(f"Console: {url}  (Ctrl+C stops it)", flush=True)
        threading.Event().wait()
