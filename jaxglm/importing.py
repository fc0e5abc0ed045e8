"""Importing the package without the garbage collector's passes over JAX and pandas."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Modules live as long as the process, so searching them for garbage only costs time: an eighth of a small script.

    Afterwards the collector runs as it did before.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what the caller has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # this pair moves what is new to the oldest generation, without looking at it
        if was_enabled:
            gc.enable()
