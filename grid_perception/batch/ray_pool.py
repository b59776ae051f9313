"""Inspects photos on a Ray cluster. Jobs contain the encoded files, so workers need no shared file system."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import socket
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator
from urllib.parse import urlsplit

import cv2

from grid_perception.batch.inspector_pool import FrameInspector, InspectorFactory, Job, Result, prefetch_items
from grid_perception.core.errors import UserError
from grid_perception.core.heap import configure_heap_retention
from grid_perception.profiles.model_settings import InspectorLoader

_MAX_RETRIES = 5  # per photo, after its worker process crashes
_CONNECT_TIMEOUT_S = 5.0
_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray determines this host's address by opening a socket to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class RayPool:
    """A context manager that runs jobs on an existing Ray cluster. It never starts a cluster.

    Inside the context, `sys.stdout` is redirected to `sys.stderr`, since Ray prints warnings to it.
    """

    def __init__(self, address: str, loader: InspectorFactory[Any], model_hash: str) -> None:
        """Connect to the cluster.

        Args:
            address: HOST:PORT of the head node.
            loader: Loads the inspector in each worker process. It must be picklable and hashable.
            model_hash: The hash that each worker's bundle must have.

        Raises:
            UserError: The cluster is unreachable or refuses the connection.
        """
        os.environ.update(_RAY_ENVIRONMENT)
        import ray

        _check_reachable(address)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError) as error:
            raise UserError(f"cannot join the Ray cluster at {address}: {error}") from error
        self._ray = ray
        self._stdout_redirection = contextlib.redirect_stdout(sys.stderr)
        remote_function: Any = ray.remote(max_retries=_MAX_RETRIES)(_run_job)
        self._submit_job = functools.partial(remote_function.remote, _resolve_model_path(loader), model_hash)

    def __enter__(self) -> RayPool:
        self._stdout_redirection.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._ray.shutdown()
        self._stdout_redirection.__exit__(None, None, None)

    def map_jobs(
        self, function: Callable[[FrameInspector, Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result | UserError]:
        """Run `function(inspector, job)` for each job on the cluster.

        Yields:
            In order, each job's result, or a UserError if its worker crashed on every attempt.

        Raises:
            UserError: Ray reports any other error.
        """
        cpu_count = int(self._ray.cluster_resources().get("CPU", 1))
        submitted = ((job, self._submit_job(function, job)) for job in jobs)
        for job, object_ref in prefetch_items(submitted, 2 * cpu_count):
            try:
                yield self._ray.get(object_ref)
            except self._ray.exceptions.WorkerCrashedError:
                source = getattr(job, "source", job)
                yield UserError(f"{source}: the Ray worker crashed on all {1 + _MAX_RETRIES} attempts")
            except self._ray.exceptions.RayError as error:
                raise UserError(f"the cluster failed: {getattr(error, 'cause', error)}") from error


def _resolve_model_path(loader: InspectorFactory[Any]) -> InspectorFactory[Any]:
    """Return `loader` with an absolute bundle path, since workers have another working directory."""
    if not isinstance(loader, InspectorLoader) or not loader.settings.model:
        return loader
    absolute_path = Path(loader.settings.model).expanduser().resolve()
    return replace(loader, settings=loader.settings.model_copy(update={"model": str(absolute_path)}))


def _check_reachable(address: str) -> None:
    """Raise UserError unless `address` accepts a TCP connection. `ray.init` would retry for minutes."""
    try:
        url = urlsplit(f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError("expected HOST:PORT")
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError) as error:
        raise UserError(f"no Ray cluster at {address}: {error}") from error


def _run_job(
    loader: InspectorFactory[Any],
    model_hash: str,
    function: Callable[[FrameInspector, Job], Result],
    job: Job,
) -> Result:
    return function(_load_worker_inspector(loader, model_hash), job)


@functools.lru_cache(maxsize=1)
def _load_worker_inspector(loader: InspectorFactory[FrameInspector], model_hash: str) -> FrameInspector:
    """Load a single-threaded inspector, once per worker process, and verify its `model_hash`."""
    configure_heap_retention()
    cv2.setNumThreads(1)
    inspector = loader(1)
    if inspector.model_hash != model_hash:
        raise UserError(
            f"worker {socket.gethostname()} has model_hash {inspector.model_hash}, expected {model_hash}"
        )
    return inspector
