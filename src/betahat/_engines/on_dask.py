"""The fold on Dask: over the partitions of a frame, or over files that its workers read."""

import re
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed

from betahat._core.dd import Floats
from betahat._engines.jobs import Job, Reader, Share, pack, table_of, unpack
from betahat._engines.partitioned import (
    SAMPLE_ROWS,
    Partitioned,
    PartitionedFrame,
    columns_of,
    not_installed,
)
from betahat._engines.progress import Bar
from betahat._engines.threads import merge_in_order, thread_count
from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Part, Request, Source
from betahat._sources.stream import common_type
from betahat._sources.table import Table

_FAN_IN = 8  # shares merged by one task; a power of two, so the tree is that of one merge
_MOST_FETCHED = 64  # shares that come here, to move the bar and to bring a refusal early
# Steps after a sort that leave the rows in its order.
_ROW_BY_ROW = re.compile(
    "Assign|AsType|Drop|DropnaFrame|Fillna|Filter|MapPartitions|Projection|Query"
    "|RenameFrame|Repartition|ResetIndex"
).fullmatch

_checked: WeakSet[Any] = WeakSet()  # the clients whose clusters have betahat


def _summarise(packed: bytes, index: int, partition: Any) -> Share:
    return unpack(packed).share(index, [partition])


def _merge(packed: bytes, *shares: Share) -> Share | None:
    return merge_in_order(shares, unpack(packed).join)


def _client() -> Any:
    """The distributed client that Dask would use; None for its local schedulers."""
    return getattr(get_scheduler(), "__self__", None)


def _require_betahat(client: Any) -> None:
    """Ask first: a worker that cannot unpickle a task never answers, and the fit would hang."""
    # The function is sent as code, since one from this module could not be unpickled either.
    probe = lambda: __import__("betahat").__name__  # noqa: E731
    for where, run in ("Dask's scheduler", client.run_on_scheduler), ("A Dask worker", client.run):
        try:
            run(probe)
        except ImportError:
            raise not_installed(where) from None
        except OSError:  # a worker has just died, and Dask will do without it
            continue


class _OnDask(Partitioned):
    @abstractmethod
    def partitions(self, request: Request) -> Sequence[Any]:
        """What the reader takes, or delayed values that become that."""

    def _leaves(self, job: Job) -> tuple[Delayed, list[Delayed]]:
        if (client := _client()) is not None and client not in _checked:
            _require_betahat(client)
            _checked.add(client)
        packed = delayed(pack(job), name=f"betahat-job-{uuid4().hex}", traverse=False)
        summarise = delayed(_summarise)
        return packed, [
            summarise(packed, *pair) for pair in enumerate(self.partitions(job.request))
        ]

    def reduce(self, job: Job) -> Share:
        packed, tasks = self._leaves(job)
        while len(tasks) > _MOST_FETCHED:
            groups = (tasks[at : at + _FAN_IN] for at in range(0, len(tasks), _FAN_IN))
            tasks = [delayed(_merge)(packed, *group) for group in groups]
        keys = {task.key for task in tasks}
        with Bar(self, len(tasks)) as bar:

            def arrived(share: Share) -> Share:
                bar.advance(share.checked().rows)
                return share

            def after_task(key: Any, result: Any, *_: Any) -> None:
                if key in keys:
                    arrived(result)

            if (client := _client()) is None:
                # Dask's callbacks are (start, start_state, pretask, posttask, finish).
                shares = dask.compute(*tasks, callbacks=[(None, None, None, after_task, None)])
                return merge_in_order(shares, job.join) or Share()
            with closing(_from_cluster(client, tasks)) as shares:
                return merge_in_order(map(arrived, shares), job.join) or Share()

    def shares(self, job: Job) -> Generator[Share, None, None]:
        _, leaves = self._leaves(job)
        if (client := _client()) is not None:
            yield from _from_cluster(client, leaves)
            return
        step = 4 * thread_count()
        for start in range(0, len(leaves), step):
            yield from dask.compute(*leaves[start : start + step])


def _from_cluster(client: Any, tasks: list[Delayed]) -> Generator[Share, None, None]:
    """The results in order. All are submitted at once, so what they depend on is computed once."""
    futures = deque(client.compute(tasks))
    try:
        while futures:
            yield futures[0].result()
            futures.popleft()
    finally:
        if (unfinished := [f for f in futures if not f.done()]) and client.status == "running":
            client.cancel(unfinished)


def _labelled(values: Floats, index: Any, names: Sequence[str], flags: Sequence[str]) -> Any:
    import pandas as pd

    columns = {
        name: row > 0 if name in flags else row for name, row in zip(names, values, strict=True)
    }
    frame = pd.DataFrame(columns, index, copy=False)
    return frame[names[0]] if len(names) == 1 else frame


def _outputs(
    frame: Any, packed: bytes, names: list[str], flags: list[str], partition_info: Any = None
) -> Any:
    index = partition_info["number"] if partition_info else None
    return _labelled(unpack(packed).outputs(index, [frame], len(names)), frame.index, names, flags)


def _step_name(step: Any) -> str:
    """By name, as the classes of Dask's plans are private."""
    return type(step).__name__


class DaskFrame(_OnDask, PartitionedFrame):
    title = "the Dask frame"

    @cached_property
    def keeps_order(self) -> bool:  # type: ignore[override]
        # A shuffle gives each partition its rows in the order in which they happen to arrive.
        steps = map(_step_name, self.frame.optimize(fuse=False).expr.walk())
        if not any("Shuffle" in step or "P2P" in step for step in steps):
            return True
        step = self.frame.expr
        while _step_name(step) not in ("SortValues", "SetIndex"):
            if not _ROW_BY_ROW(_step_name(step)):
                return False
            step = step.frame
        rows = type(self.frame)(step)
        keys = rows.index.to_frame() if _step_name(step) == "SetIndex" else rows[step.by]
        return len(keys.drop_duplicates()) == len(keys)

    @cached_property
    def _empty(self) -> Any:
        """A pandas frame without rows that has the frame's index, columns and types."""
        from dask.dataframe.utils import make_meta

        return make_meta(self.frame)

    def _select(self, names: Sequence[str]) -> Any:
        labels = list(self.frame.columns)
        return self.frame[[labels[self.names.index(name)] for name in names] or labels[:1]]

    def declared(self, name: str) -> Table:
        return table_of(self._empty)

    def sample(self, name: str) -> Table:
        if self._categories_known(name):
            return self.declared(name)
        cells = self._select([name]).dropna()
        head = cells.map_partitions(_head, meta=self._empty[cells.columns])
        first = head.partitions[0].compute()
        return table_of(first if len(first) >= 20 or cells.npartitions == 1 else head.compute())

    def _categories_known(self, name: str) -> bool:
        cells = self._select([name]).squeeze(axis=1)
        return cells.dtype == "category" and cells.cat.known

    def column_type(self, name: str) -> ColumnType:
        kind = super().column_type(name)
        if kind.levels and not self._categories_known(name):  # other partitions have other levels
            return common_type([kind]) or kind
        return kind

    def partitions(self, request: Request) -> Sequence[Any]:
        return self._select(columns_of(request)).to_delayed()

    def lazy_outputs(self, job: Job, names: Sequence[str], flags: Sequence[str]) -> Any:
        inputs = self._select(columns_of(job.request))
        meta = _labelled(np.empty((len(names), 0)), self._empty.index, names, flags)
        return inputs.map_partitions(_outputs, pack(job), list(names), list(flags), meta=meta)


def _head(frame: Any) -> Any:
    return frame.head(SAMPLE_ROWS)


def _read_file(files: Any, positions: list[int], request: Request) -> Iterator[Table]:
    return files.file_tables(positions[0], request)


class DaskFiles(_OnDask):
    """Each file is a partition, which a worker reads with the same reader as this machine would."""

    def __init__(self, files: Source) -> None:
        self._files, self.options = files, files.options
        if not files.paths or not files.rereadable:
            raise BetahatError(
                "Workers cannot read this machine's standard input or pipes. Name files that "
                "they share with it."
            )
        self.names, self.rows, self.paths = files.names, files.rows, files.paths

    def column_type(self, name: str) -> ColumnType:
        return self._files.column_type(name)

    def zone(self, name: str) -> str:
        return self._files.zone(name)

    def reader(self, request: Request) -> Reader:
        return partial(_read_file, self._files)

    def partitions(self, request: Request) -> Sequence[Any]:
        return range(len(self.paths))

    def parts(self, request: Request) -> Iterator[Part]:
        return self._files.parts(request)
