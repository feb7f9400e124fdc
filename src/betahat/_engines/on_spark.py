"""The fold on Spark. Rows reach Python as Arrow batches, and shares travel as pickled bytes."""

import io
import pickle
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import functions, types
from pyspark.sql.pandas.types import to_arrow_type

from betahat._engines.jobs import Job, Share, pack, table_of, unpack
from betahat._engines.partitioned import SAMPLE_ROWS, PartitionedFrame, columns_of, not_installed
from betahat._engines.threads import merge_in_order
from betahat._sources.chunk import Request
from betahat._sources.columns import Unusable
from betahat._sources.row_order import split_plan
from betahat._sources.table import Table

FAN_IN = 128  # partitions merged by one task; a power of two, so the tree is that of one merge
_SHARES = "position long, share binary"
_JAVA_OFFSET = re.compile(r"(?:GMT|UTC?)?([-+])(\d\d?):?(\d\d)?").fullmatch  # such as GMT+9
_TIES = "betahat_ties"


def _gathered(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """Tables of up to `rows` rows: Spark's batches are too short to repay the cost of a chunk."""
    held: list[Any] = []
    size = 0
    for batch in batches:
        if held and size + batch.num_rows > rows:
            yield pa.Table.from_batches(held)
            held, size = [], 0
        held.append(batch)
        size += batch.num_rows
    if held:
        yield pa.Table.from_batches(held)


def _inputs(job: Job) -> list[str]:
    return columns_of(job.request) or [""]  # a constant stands in, to count the rows by


def _row(position: int, share: Share) -> Any:
    return pa.record_batch({"position": [position], "share": [pickle.dumps(share)]})


def _summarise(packed: bytes, batches: Iterator[Any]) -> Iterator[Any]:
    job, index = unpack(packed), TaskContext.get().partitionId()
    tables = _gathered(batches, job.request.rows)
    share = job.share(index, (table.rename_columns(_inputs(job)) for table in tables))
    for _ in batches:  # after a refusal; Spark expects its input to be used up
        pass
    yield _row(index, share)


def _merge(packed: bytes, fan_in: int, batches: Iterator[Any]) -> Iterator[Any]:
    rows = (row for batch in batches for row in batch.to_pylist())
    for group, members in groupby(rows, lambda row: row["position"] // fan_in):
        yield _row(group, _joined(unpack(packed), members))


def _joined(job: Job, rows: Iterable[Any]) -> Share:
    return merge_in_order((pickle.loads(row["share"]) for row in rows), job.join) or Share()


@contextmanager
def _needing_betahat() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Spark keeps only the text, in errors of several types
        if "No module named 'betahat'" in str(error):
            raise not_installed("A Spark worker") from None
        raise


class SparkFrame(PartitionedFrame):
    title = "the Spark frame"

    @cached_property
    def keeps_order(self) -> bool:  # type: ignore[override]
        with redirect_stdout(io.StringIO()) as printed:
            self.frame.select("*").explain()  # a frame that has run would show two plans
        plan, inner = printed.getvalue(), "start"
        while inner:  # the order in which these were made no longer matters, or never did
            inner, plan = split_plan(plan, "InMemoryRelation|Subquery")
        sort, others = split_plan(plan, r"(\*\(\d+\) )?Sort \[.*\], true|TakeOrdered")
        # An exchange gives each partition its rows in the order in which they happen to arrive.
        if re.search(r"\bExchange ", others):
            return False
        if not sort:
            return True
        listed = sort.partition("[")[2].partition("]")[0].split(",")
        keys = [re.sub(r"^ |#\d+L? (ASC|DESC) .*", "", key) for key in listed]
        if not set(keys) <= set(self.names):
            return False
        ties = self.frame.groupBy(*map(self._column, keys)).agg(functions.count("*").alias(_TIES))
        return ties.where(ties[_TIES] > 1).isEmpty()

    def _column(self, name: str, as_number: bool = False) -> Any:
        column = self.frame["`" + name.replace("`", "``") + "`"]
        kind = self.frame.schema[name].dataType
        # Arrow's decimals would be read one by one. Long whole ones still are, to keep every digit.
        if (
            as_number
            and isinstance(kind, types.DecimalType)
            and (kind.scale or kind.precision < 16)
        ):
            return column.cast("double")
        return column

    def _columns(self, request: Request) -> list[Any]:
        columns = [self._column(name, name not in request.labels) for name in columns_of(request)]
        # By position, because mapInArrow takes a dot in a name for a path.
        return [column.alias(f"c{at}") for at, column in enumerate(columns or [functions.lit(0)])]

    def declared(self, name: str) -> Table:
        kind = self.frame.schema[name].dataType
        is_flat = isinstance(kind, types.AtomicType | types.NullType)
        if not is_flat or isinstance(kind, types.YearMonthIntervalType):
            raise Unusable(kind.simpleString()).naming(name)
        if isinstance(kind, types.TimestampType):  # instants, which Spark shows in this zone
            zone = self.frame.sparkSession.conf.get("spark.sql.session.timeZone")
            if offset := _JAVA_OFFSET(zone):
                zone = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
            stored = pa.timestamp("us", zone)
        else:
            stored = pa.float64() if isinstance(kind, types.DecimalType) else to_arrow_type(kind)
        return table_of({name: pa.array([], stored)})

    def sample(self, name: str) -> Table:
        column = self._column(name)
        return table_of(
            self.frame.select(column).where(column.isNotNull()).limit(SAMPLE_ROWS).toArrow()
        )

    def _summaries(self, job: Job, packed: bytes) -> Any:
        inputs = self.frame.select(self._columns(job.request))
        return inputs.mapInArrow(partial(_summarise, packed), _SHARES)

    @_needing_betahat()
    def reduce(self, job: Job) -> Share:
        packed = pack(job)
        groups = (
            self._summaries(job, packed)
            .repartition(functions.expr(f"position div {FAN_IN}"))
            .sortWithinPartitions("position")
            .mapInArrow(partial(_merge, packed, FAN_IN), _SHARES)
        )
        return _joined(job, sorted(groups.collect()))

    def shares(self, job: Job) -> Generator[Share, None, None]:
        with _needing_betahat():
            for row in self._summaries(job, pack(job)).toLocalIterator(prefetchPartitions=True):
                yield pickle.loads(row["share"])

    def lazy_outputs(self, job: Job, names: Sequence[str], flags: Sequence[str]) -> Any:
        """A column expression, because Spark cannot put two frames side by side."""
        packed, inputs = pack(job), _inputs(job)
        kinds = [types.BooleanType() if name in flags else types.DoubleType() for name in names]
        fields = list(map(types.StructField, names, kinds))

        def betahat(*columns: pa.Array) -> pa.Array:  # Spark shows this name in its plans
            values = unpack(packed).outputs(None, [pa.table(list(columns), inputs)], len(names))
            arrays = [
                pa.array(row > 0 if name in flags else row, from_pandas=True)  # NaN becomes null
                for name, row in zip(names, values, strict=True)
            ]
            return arrays[0] if len(names) == 1 else pa.StructArray.from_arrays(arrays, names)

        kind = kinds[0] if len(names) == 1 else types.StructType(fields)
        return functions.arrow_udf(betahat, kind)(*self._columns(job.request))
