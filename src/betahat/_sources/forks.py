"""Polars waits for ever in a forked process whose parent had started its threads."""

import os
import sys
import threading
from functools import cache

from betahat._errors import BetahatError

_PATIENCE = 2.0  # seconds


def _inherited_polars() -> bool:
    """Whether this may be a worker that got Polars from its parent, before it loaded betahat."""
    processes = sys.modules.get("multiprocessing")
    return bool(processes and processes.parent_process() and "polars" in sys.modules)


_suspect = _inherited_polars()


def _after_fork() -> None:
    global _suspect
    _suspect = "polars" in sys.modules
    polars_runs.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _query() -> None:
    import polars as pl

    pl.read_csv(b"a\nb\n").select(pl.first().str.strip_chars())
    pl.DataFrame({"a": range(100_000), "b": 1}).sort("a", descending=True)


@cache
def polars_runs() -> bool:
    """Whether Polars can run queries here. It cannot be asked, so a tiny one is tried."""
    if not _suspect:
        return True
    trial = threading.Thread(target=_query, daemon=True)
    trial.start()
    trial.join(_PATIENCE)
    return not trial.is_alive()


def require_polars(purpose: str) -> None:
    if not polars_runs():
        raise BetahatError(
            f"Polars is needed to read {purpose}, and it cannot run in a process that was forked "
            "after using it. Start workers with multiprocessing.get_context('spawn')."
        )
