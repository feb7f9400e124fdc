"""The options that put questions to a fit, which `betahat fit` and `betahat show` share."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._files import PathLike
from betahat._report import text
from betahat._report.table_files import write_tables
from betahat._report.tables import json_ready
from betahat.cli.options import option_group, repeatable
from betahat.cli.results import as_rows, each_response

Texts = list[str] | None


def _columns(table: Any) -> dict[str, Any]:
    return {name: table[name] for name in table.columns}


def _cell(column: str, row: dict[str, Any]) -> str:
    if not isinstance(value := row[column], float):
        return str(value)
    if row.get("term") == "Residuals" and isnan(value):  # Nothing is tested in that row.
        return ""
    if column in ("estimate", "conf_lo", "conf_hi"):
        return text.number(value, error=row["se"])
    if column in ("se", "t", "sum_sq", "f", "share"):
        return text.number(value)
    return text.p_value(value) if column == "p" else f"{value:.12g}"


def _as_text(title: str, rows: list[dict[str, Any]]) -> str:
    header = [column for column in rows[0] if column != "note"] if rows else ["(no terms)"]
    cells = [[_cell(column, row) for column in header] for row in rows]
    figures = [
        j for j, c in enumerate(header) if rows and c != "p" and isinstance(rows[0][c], float)
    ]
    notes = dict.fromkeys(row["note"] for row in rows if row.get("note"))
    table = text.table(header, cells, align=figures, rules=[1])
    return "\n".join([*text.paragraph(title), *table, *text.bullets([*notes])])


@dataclass(frozen=True)
class Questions:
    FLAGS = "--anova, --importance, --effects, --means, --contrasts, --estimate or --test"

    anova: Annotated[bool, Option("--anova", help="Add a type 2 test of each term.")] = False
    importance: Annotated[bool, Option("--importance", help="Add each term's share of R².")] = False
    effects: Annotated[bool, Option("--effects", help="Add each variable's average effect.")] = (
        False
    )
    means: Annotated[Texts, repeatable("VARIABLE", "Add its marginal means; a:b crosses two")] = (
        None
    )
    contrasts: Annotated[Texts, repeatable("VARIABLE", "Add the differences of its means")] = None
    estimate: Annotated[Texts, repeatable("TEXT", "Add an estimate, such as 'a / b'")] = None
    test: Annotated[Texts, repeatable("TEXT", "Add a test, such as 'a = b' or 'g[*]'")] = None
    within: Annotated[Texts, repeatable("COLUMN", "Effects, means and contrasts by group")] = None
    at: Annotated[Texts, repeatable("NAME=1,2", "Values to give a variable in those")] = None
    balanced: Annotated[bool, Option("--balanced", help="Weight other factors equally.")] = False
    against: Annotated[Texts, repeatable("LEVEL", "Contrast with this level alone")] = None
    adjust: Annotated[str | None, Option(metavar="HOW", help="tukey, holm or none.")] = None

    def __post_init__(self) -> None:
        averages = self.means or self.contrasts
        if (self.within or self.at) and not (averages or self.effects):
            raise bh.BetahatError("--within and --at need --effects, --means or --contrasts.")
        if self.balanced and not averages:
            raise bh.BetahatError("--balanced needs --means or --contrasts.")
        if (self.against or self.adjust) and not self.contrasts:
            raise bh.BetahatError("--against and --adjust need --contrasts.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def require_csv(self, output: str | None) -> None:
        if self and output and not output.lower().endswith(".csv"):
            raise bh.BetahatError(
                "-o writes answers such as --contrasts only as .csv. For a table of the "
                "coefficients, leave out the questions."
            )

    def _tables(self, fit: bh.Fit) -> Iterator[tuple[str, str, Any]]:
        """Each table's key in JSON, its title and its columns."""
        from betahat._inference import effects

        at: dict[str, list[str]] = {}
        for name, _, values in (setting.rpartition("=") for setting in self.at or ()):
            at.setdefault(name.strip(), []).extend(values.split(","))
        if "" in at:
            raise bh.BetahatError("--at takes a variable and its values, as in --at age=30,50.")
        estimate, source, adjust = fit._estimate, fit._source, self.adjust or "tukey"
        if self.anova:
            yield "anova", "Type 2 ANOVA", _columns(fit.anova())
        if self.importance:
            yield "importance", "Shares of R-squared", _columns(fit.importance())
        if self.effects:
            found = effects.marginal_effects(estimate, source, None, self.within, at)
            yield "effects", "Marginal effects", found
        for of in self.means or ():
            found = effects.marginal_means(estimate, source, of, self.within, at, self.balanced)
            yield "means", "Marginal means", found
        for of in self.contrasts or ():
            found = effects.contrasts(
                estimate, source, of, self.within, at, self.against, adjust, self.balanced
            )
            yield "contrasts", f"Contrasts of {of} (adjustment: {adjust})", found
        if self.estimate:
            yield "estimates", "Estimates", effects.expressions(estimate, self.estimate)

    def answers(self, result: Any) -> tuple[list[str], dict[str, Any]]:
        """The answers for each response: as blocks of text, and as lists of records for JSON."""
        blocks: list[str] = []
        records: dict[str, list[Any]] = {}
        is_several = isinstance(result, bh.MultiFit)
        for fit in each_response(result) if self else ():
            whose = f" for {fit.response}" if is_several else ""
            own = {"response": fit.response}
            for key, title, columns in self._tables(fit):
                rows = as_rows(columns)
                blocks.append(_as_text(title + whose, rows))
                records.setdefault(key, []).extend(own | row if is_several else row for row in rows)
            for hypothesis in self.test or ():
                test = fit.test(hypothesis)
                blocks.append(str(test._replace(name=text.plain(f"Test of {hypothesis}{whose}"))))
                records.setdefault("tests", []).append(
                    own | {"hypothesis": hypothesis} | test._asdict()
                )
        return blocks, json_ready(records)


def save_answers(result: Any, records: dict[str, Any] | None, path: PathLike) -> None:
    """What `-o` writes: the answers, one table under another, or else the coefficients."""
    if not records:
        return bh.compare(result).save(path)
    import polars as pl

    # An F test has two degrees of freedom, which share a cell.
    rows = [
        {"table": key} | {name: str(v) if isinstance(v, list) else v for name, v in row.items()}
        for key, own in records.items()
        for row in own
    ]
    write_tables([pl.from_dicts(rows, infer_schema_length=None)], path)
    return None


asks_questions = option_group("questions", Questions)
