"""`betahat fit`."""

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
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


def _shown(
    result: Any,
    check: bool,
    bootstraps: Bootstraps | None,
    iv_tests: bool,
    answers: list[str],
    records: dict[str, Any],
    folds: dict[str, Any] | None,
    json: bool,
) -> str:
    fits = result if isinstance(result, bh.MultiFit) else [result]
    checks = [fit.diagnostics for fit in fits if check]
    tests = [test for fit in fits for test in bootstraps(fit)] if bootstraps else []
    instruments = [instrument_tests(result, json)] if iv_tests else []
    errors = [fit.cross_validate(**folds) for fit in fits] if folds else []
    if not json:
        return "\n\n".join(map(str, [result, *answers, *instruments, *tests, *errors, *checks]))
    verdicts = [each.to_dict() for each in checks]
    extra = {"checks": verdicts if verdicts[1:] else verdicts[0]} if verdicts else {}
    extra |= {"bootstrap": json_ready([test._asdict() for test in tests])} if tests else {}
    extra |= {"cross_validation": [each.to_dict() for each in errors]} if errors else {}
    extra |= {"iv_tests": instruments[0]} if iv_tests else {}
    return options.as_json(result.to_dict() | records | extra)


@options.reads_files
@reads_on_workers
@reads_summaries
@options.chooses_errors
@runs_bootstraps
@chooses_folds
@asks_questions
@writes_files
def fit(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    errors: Any,
    bootstraps: Bootstraps | None,
    questions: Questions,
    folds: dict[str, Any],
    outputs: Outputs,
    weights: options.Weights = None,
    freq: options.Freq = None,
    where: options.Where = None,
    constraints: Annotated[
        str | None,
        Option(metavar="TEXT", help='Constrain the coefficients: "a + b = 1, c >= 0".'),
    ] = None,
    time: options.Time = None,
    unit: options.Unit = None,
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
    given: dict[str, Any] = {"weights": weights, "freq": freq, "where": where}
    given |= {"time": time, "unit": unit, "vcov": errors or "iid"}
    validates = bool(folds.keys() - {"seed"})
    if by:
        others = {"--check": check, "--folds": validates, **outputs.named, "-o": False}
        others |= {f"--plot-{name}": True for name in outputs.plot_options}
        others |= {"--bootstrap": bool(bootstraps), "--iv-tests": iv_tests}
        others["--constraints"] = bool(constraints)
        others["--anova, --importance, --effects, --means, --contrasts, --estimate or --test"] = (
            bool(questions)
        )
        data = read(files)
        others["--summary"] = isinstance(data, bh.Moments)
        grouped.fit_by(formula, data, by, given, outputs.table_file, json, others)
        return
    if check or validates:
        require_rereadable(files, "--check" if check else "--folds")
    questions.require_csv(outputs.table_file)
    outputs.require_possible(files)
    result = bh.ols(formula, read(files), constraints=constraints, **given)
    answers, records = questions.answers(result)
    shown = _shown(
        result, check, bootstraps, iv_tests, answers, records, folds if validates else None, json
    )
    outputs.write(result, records)
    print(shown)
