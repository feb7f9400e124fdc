"""`betahat predict`."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from itertools import count
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Option

import betahat as bh
from betahat._core.dd import Floats
from betahat._engines.lagged import WithLags
from betahat._engines.progress import Bar
from betahat._engines.threads import ordered_map
from betahat._files import require_not_input
from betahat._inference.passes import open_new
from betahat._inference.predicting.intervals import COLUMNS, interval_predictor
from betahat._inference.predicting.prediction import point_predictor
from betahat._inference.predicting.smearing import Logarithm
from betahat._penalised import unwrapped
from betahat._report.table_files import is_parquet, write_tables
from betahat._sources.chunk import Chunk, Request, Source
from betahat._sources.stream import Stream
from betahat._sources.text.retyping import Retyper, TooNarrow
from betahat.cli import options
from betahat.cli.commands.show import ModelFile
from betahat.cli.results import print_notes, require_unpenalised

_STDIN, _STDOUT = 0, 1  # file descriptors


class _Plan(NamedTuple):
    request: Request
    predictors: Sequence[Callable[[Chunk], Floats]]  # each gives some of the outputs
    names: list[str]


def _plan(
    fit: Any,
    source: Source,
    level: float | None,
    weights: str | None,
    unseen: str,
    scale: str | None,
) -> _Plan:
    scoring = fit._scoring(unseen, scale or "model")
    if level is None:
        plans = [point_predictor(fit._estimates, source, scoring)]
    else:
        plans = [interval_predictor(e, source, level, weights, scoring) for e in fit._estimates]
    request, predictors = plans[0][0], [predictor for _, predictor in plans]
    suffixes = [""]
    # A plain `fit` beside a column of prices would be taken for a price, and not for its log.
    if (
        scale
        or isinstance(fit, bh.MultiFit)
        or Logarithm.of(fit._model.design.formula.responses[0])
    ):
        undone = ((e.name, scoring.logarithm(e.model, e.response)) for e in fit._estimates)
        suffixes = [f"_{logarithm.inner if logarithm else name}" for name, logarithm in undone]
        if len(set(suffixes)) < len(suffixes):  # Both y and log(y) are responses.
            suffixes = [f"_{scale}_{name}" for name in fit.responses]
    columns = COLUMNS[:1] if level is None else COLUMNS
    return _Plan(request, predictors, [name + suffix for suffix in suffixes for name in columns])


def _beside(cells: Any, names: Sequence[str], outputs: Sequence[Floats]) -> Any:
    """The input's columns and then the new ones, numbered if the input has their names."""
    import polars as pl

    suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
    suffix = next(s for s in suffixes if {name + s for name in names}.isdisjoint(cells.columns))
    columns = []
    for name, values in zip(names, outputs, strict=True):
        column = pl.Series(name + suffix, values, nan_to_null=True)
        columns.append(column > 0 if name.startswith(COLUMNS[-1]) else column)
    return cells.hstack(columns)


def _tables(
    source: Stream | WithLags,
    plan: _Plan,
    retyper: Retyper | None,
    gaps: list[int],
    notes: list[str],
) -> Generator[Any, None, None]:
    def predicted(item: tuple[Chunk, Any]) -> tuple[Chunk, Any, list[Floats]]:
        chunk, cells = item
        outputs = [values for predictor in plan.predictors for values in predictor(chunk)]
        return chunk, cells, outputs

    results = ordered_map(predicted, source.with_cells(plan.request))
    with closing(results), Bar(source) as bar:
        for chunk, cells, outputs in results:
            gaps.append(int(np.isnan(outputs[0]).sum()))
            notes += chunk.notes
            bar.advance(chunk.size)
            yield _beside(retyper(cells, chunk) if retyper else cells, plan.names, outputs)


@options.reads_files
def predict(
    model: ModelFile,
    files: options.Files,
    read: options.Reader,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="FILE", help=".csv, .tsv, .csv.gz or .parquet."),
    ] = None,
    intervals: Annotated[
        bool, Option("--intervals", "--interval", help="Add confidence and prediction intervals.")
    ] = False,
    level: Annotated[
        float | None, Option(metavar="SHARE", help="Of the intervals, if not 0.95.")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="The new rows' weights, for the intervals.")
    ] = None,
    unseen: Annotated[
        str, Option(metavar="HOW", help="For a level that the fit never saw: error, nan, average.")
    ] = "error",
    scale: Annotated[
        str | None,
        Option(metavar="UNITS", help="model: fit_log(y); response: fit_y, which undoes the log."),
    ] = None,
) -> None:
    """Copy rows, with a saved model's prediction after each, to standard output or a file.

    \b
    Examples:
      betahat predict model.json new.csv
      betahat predict model.json "new/*.parquet" --intervals -o predicted.parquet
      betahat predict model.json new.csv --scale response --unseen average
    """
    fit, output = bh.load(model), None if output == "-" else output
    if level is None and (intervals or weights):
        level = 0.95
    if level is not None:
        require_unpenalised(fit, "and so no intervals")
    fit = unwrapped(fit)
    numbers = fit._model.design.prediction_request.numbers
    shares_terminal = output is None and sys.stdout.isatty()
    source = open_new(fit._model.design, read(files), False if shares_terminal else None)
    assert isinstance(source, Stream | WithLags)
    stream = source.whole if isinstance(source, WithLags) else source
    assert isinstance(stream, Stream)
    # A shell may have redirected standard input and output to files.
    standard_input = [_STDIN] if "-" in files else []
    require_not_input(output or _STDOUT, [model, *source.paths, *standard_input])
    plan = _plan(fit, source, level, weights, unseen, scale)
    retyper = Retyper(stream) if is_parquet(output) else None
    while True:  # Writing starts again if a later row needs a wider type for its column.
        gaps, notes = list[int](), list[str]()
        with suppress(TooNarrow), closing(_tables(source, plan, retyper, gaps, notes)) as tables:
            rows = write_tables(tables, output, numbers)
            break
    print_notes(dict.fromkeys(notes))
    if missing := sum(gaps):
        cause = "inputs are missing" + ("" if unseen == "error" else ", or levels unseen")
        print(f"No prediction for {missing:,} of {rows:,} rows: {cause}.", file=sys.stderr)
