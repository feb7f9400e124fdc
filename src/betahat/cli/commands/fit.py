"""`betahat fit`."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._report.tables import json_ready
from betahat.cli import grouped, options
from betahat.cli.bootstrap import Bootstraps, runs_bootstraps
from betahat.cli.folds import chooses_folds
from betahat.cli.instruments import instrument_tests
from betahat.cli.outputs import Outputs, require_rereadable, writes_files
from betahat.cli.questions import Questions, asks_questions
from betahat.cli.results import each_response, one_or_list, paragraphs
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


def _additions(
    result: Any,
    json: bool,
    iv_tests: bool,
    bootstraps: Bootstraps | None,
    folds: options.Keywords,
    check: bool,
) -> Iterator[tuple[str, Any]]:
    """What options add to the summary, by its key in JSON: plain values for JSON, or else text."""
    fits = list(each_response(result))
    if iv_tests:
        yield "iv_tests", instrument_tests(result, json)
    if bootstraps:
        tests = [test for fit in fits for test in bootstraps(fit)]
        yield "bootstrap", json_ready([t._asdict() for t in tests]) if json else paragraphs(tests)
    if folds:
        errors = [fit.cross_validate(**folds) for fit in fits]
        yield "cross_validation", [e.to_dict() for e in errors] if json else paragraphs(errors)
    if check:
        checks = [fit.diagnostics for fit in fits]
        yield "checks", one_or_list(checks) if json else paragraphs(checks)


@options.reads_files
@reads_on_workers
@reads_summaries
@options.chooses_errors
@runs_bootstraps
@chooses_folds
@asks_questions
@writes_files
@options.describes_rows
def fit(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    rows: options.Keywords,
    errors: Any,
    bootstraps: Bootstraps | None,
    questions: Questions,
    folds: options.Keywords,
    outputs: Outputs,
    constraints: Annotated[
        str | None,
        Option(metavar="TEXT", help='Constrain the coefficients: "a + b = 1, c >= 0".'),
    ] = None,
    by: grouped.By = None,
    json: options.Json = False,
    check: Annotated[bool, Option("--check", help="Add a verdict on the assumptions.")] = False,
    iv_tests: Annotated[
        bool, Option("--iv-tests", help="Add tests of the instruments in y ~ x | d ~ z.")
    ] = False,
) -> None:
    """Fit a linear model and print its summary.

    \b
    Examples:
      betahat fit "height ~ father + mother + gender" examples/galton.csv
      betahat fit "log(price) ~ poly(area, 2) + town" "sales/*.parquet" --json
      betahat fit "y ~ ." survey.xlsx --sheet 2024 --vcov HC3 --check
      betahat fit "wage ~ tenure | firm + year" panel.csv --cluster firm
    """
    given: options.Keywords = rows | {"vcov": errors or "iid"}
    if folds.keys() == {"seed"}:  # The bootstrap shares --seed, so alone it asks for no folds.
        folds = {}
    if by:
        data = read(files)
        for_one_fit = {
            "--check": check,
            "--folds": folds,
            "--save": outputs.save,
            "--report": outputs.report,
            "--plot": outputs.plot,
            **{f"--plot-{name}": value for name, value in outputs.plot_options.items()},
            "--bootstrap": bootstraps,
            "--iv-tests": iv_tests,
            "--constraints": constraints,
            Questions.FLAGS: questions,
            "--summary": isinstance(data, bh.Moments),
        }
        for flag, value in for_one_fit.items():
            if value:
                raise bh.BetahatError(f"{flag} is for a single fit, and cannot be used with --by.")
        grouped.fit_by(formula, data, by, given, outputs.table_file, json)
        return
    if check or folds:
        require_rereadable(files, "--check" if check else "--folds")
    questions.require_csv(outputs.table_file)
    outputs.require_possible(files)
    result = bh.ols(formula, read(files), constraints=constraints, **given)
    answers, records = questions.answers(result)
    added = dict(_additions(result, json, iv_tests, bootstraps, folds, check))
    # All that can fail comes before the files are written.
    if json:
        shown = options.as_json(result.to_dict() | records | added)
    else:
        shown = paragraphs([result, *answers, *added.values()])
    outputs.write(result, records)
    print(shown)
