"""`betahat show`."""

from typing import Annotated

from typer import Argument, Option

import betahat as bh
from betahat._files import require_not_input
from betahat._report.text import table
from betahat.cli import options
from betahat.cli.commands.compare import TableFile
from betahat.cli.questions import Questions, asks_questions, save_answers
from betahat.cli.results import require_unpenalised

ModelFile = Annotated[str, Argument(help="A model file, from --save.", show_default=False)]


@asks_questions
def show(
    model: ModelFile,
    questions: Questions,
    output: TableFile = None,
    json: options.Json = False,
    explain: Annotated[bool, Option("--explain", help="Print the derivation instead.")] = False,
    files: Annotated[bool, Option("--files", help="List the files that went in instead.")] = False,
) -> None:
    """Print the summary of a saved model.

    \b
    Examples:
      betahat show model.json
      betahat show model.json --files
      betahat show model.json --effects --contrasts town
    """
    if json + explain + files > 1:
        raise bh.BetahatError("Choose one of --json, --explain and --files.")
    if questions and (explain or files):
        raise bh.BetahatError("--explain and --files replace the summary, so ask for them alone.")
    questions.require_csv(output)
    result = bh.load(model)
    if questions:
        require_unpenalised(result, "and so no tests or effects")
    answers, records = questions.answers(result)
    if output is not None:
        require_not_input(output, [model])
        save_answers(result, records, output)
    if files:
        rows = [
            [file.name or "(no file)", f"{file.rows:,}", f"{file.used:,}"]
            for file in result._model.statistics.files
        ]
        print(*table(["File", "Rows", "Used"], rows), sep="\n")
    elif json:
        options.print_json(result.to_dict() | records)
    else:
        print(result.explain() if explain else result, *answers, sep="\n\n")
