"""This machine's cores: an ordered map on them, and an ordered merge."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from betahat._errors import BetahatError

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """BETAHAT_THREADS, or the cores that this process may use."""
    if wanted := os.environ.get("BETAHAT_THREADS"):
        if not wanted.isdecimal() or int(wanted) < 1:
            raise BetahatError(f"BETAHAT_THREADS must be a whole number from 1, not {wanted!r}.")
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Workers:
    """The process's threads. While any fold runs, BLAS keeps to one thread in each of them."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must: it inherits no threads."""
        self._lock, self._users = threading.Lock(), 0
        self._pools: dict[int, ThreadPoolExecutor] = {}

    @contextmanager
    def pool(self, threads: int) -> Iterator[ThreadPoolExecutor]:
        with self._lock:
            if threads not in self._pools:
                self._pools[threads] = ThreadPoolExecutor(threads, "betahat")
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1
        try:
            yield self._pools[threads]
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.forget)


def serial_blas() -> AbstractContextManager[object]:
    """For work between passes. BLAS's threads spin when they finish, which slows the next pass."""
    return _workers.pool(thread_count())


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map` on the threads, looking only a little ahead. `function` must not call it again."""

    def run(item: T) -> R:
        with np.errstate(all="ignore"):  # missing values are NaN, and are accounted for by row
            return function(item)

    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:
        yield from map(run, first)
        return
    threads, pending = thread_count(), deque[Future[R]]()
    remaining = chain(iter(first), remaining)
    del first
    with _workers.pool(threads) as pool:
        try:
            for item in remaining:
                pending.append(pool.submit(run, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


def merge_in_order(results: Iterable[T], merge: Callable[[T, T], T]) -> T | None:
    """Merge neighbours in a balanced tree, which keeps both rounding and memory logarithmic."""
    stack: list[T] = []
    for count, result in enumerate(results, 1):
        stack.append(result)
        while count % 2 == 0:
            stack[-2:] = [merge(*stack[-2:])]
            count //= 2
    while len(stack) > 1:
        stack[-2:] = [merge(*stack[-2:])]
    return stack[0] if stack else None
