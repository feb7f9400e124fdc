"""This machine's cores: an ordered map on them, and an ordered merge."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from betahat._errors import BetahatError
from betahat._threads import map_ahead

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """BETAHAT_THREADS, or the cores that this process may use."""
    if wanted := os.environ.get("BETAHAT_THREADS"):
        if not wanted.isdecimal() or int(wanted) < 1:
            raise BetahatError(f"BETAHAT_THREADS must be a whole number from 1, not {wanted!r}.")
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _SerialBlas:
    """Keeps BLAS to one thread for as long as any thread of the process is inside it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must: it inherits no threads."""
        # The lock is reentrant, as the garbage collector may close a pass on a thread that has it.
        self._lock, self._users = threading.RLock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


# A pass keeps BLAS to one thread, as the pass itself fills the cores. So does the work between
# passes, because BLAS's idle threads keep spinning for a while, which would slow the next pass.
serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.forget)


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map` on all the cores, looking only a little ahead."""

    def run(item: T) -> R:
        with np.errstate(all="ignore"):  # missing values are NaN, and are accounted for by row
            return function(item)

    threads = thread_count()
    return map_ahead(run, items, threads, 2 * threads, serial_blas)


def merge_in_order(results: Iterable[T], merge: Callable[[T, T], T]) -> T | None:
    """Merge neighbours in a balanced tree, as in pairwise summation.

    Both the rounding error and the number of results held grow as the log of their count.
    """
    stack: list[T] = []
    for count, result in enumerate(results, 1):
        stack.append(result)
        # As in a binary counter, each factor of 2 in the count completes one more subtree.
        while count % 2 == 0:
            stack[-2:] = [merge(*stack[-2:])]
            count //= 2
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0] if stack else None
