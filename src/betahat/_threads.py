"""The one way in which work is spread over threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int = 2,
    ahead: int = 2,
    setting: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Generator[R, None, None]:
    """`map`, with the next `ahead` results being worked out while the caller uses this one.

    Each call has threads of its own, so calls may nest or feed one another without a deadlock,
    and a forked child needs nothing that it did not inherit. `setting` holds while they run.
    A single item needs neither.
    """
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(function, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    items = chain(iter(first), items)
    del first  # The items may be large, and each should be freed once it is done.
    pool, pending = ThreadPoolExecutor(threads, "betahat"), deque[Future[R]]()
    with setting():
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # This must not wait, as the garbage collector may run it on one of those threads.
            pool.shutdown(wait=False, cancel_futures=True)
            del items  # A traceback would keep them, and with them a database's open cursor.
