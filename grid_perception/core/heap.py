"""Allocator and garbage collector settings that reduce memory management overhead."""

import contextlib
import ctypes
import gc
from typing import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_RETAINED_HEAP_BYTES = 1 << 30


def configure_heap_retention() -> None:
    """Configure glibc's allocator to reuse freed memory instead of returning it to the kernel.

    By default it maps new pages for every frame, and the page faults take as long as an inference.
    """
    with contextlib.suppress(AttributeError):  # Other C libraries have no mallopt.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _RETAINED_HEAP_BYTES)


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the `with` block, and then restore its state.

    This speeds up code that retains all that it allocates, which the collector would traverse repeatedly.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
