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
from betahat.cli import options

Texts = list[str] | None


def _option(metavar: str, words: str) -> Any:
    return Option(metavar=metavar, help=f"{words}; repeatable.")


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
    anova: Annotated[bool, Option("--anova", help="Add a type 2 test of each term.")] = False
    importance: Annotated[bool, Option("--importance", help="Add each term's share of R².")] = False
    effects: Annotated[bool, Option("--effects", help="Add each variable's average effect.")] = (
        False
    )
    means: Annotated[Texts, _option("VARIABLE", "Add its marginal means; a:b crosses two")] = None
    contrasts: Annotated[Texts, _option("VARIABLE", "Add the differences of its means")] = None
    estimate: Annotated[Texts, _option("TEXT", "Add an estimate, such as 'a / b'")] = None
    test: Annotated[Texts, _option("TEXT", "Add a test, such as 'a = b' or 'g[*]'")] = None
    within: Annotated[Texts, _option("COLUMN", "Effects, means and contrasts by group")] = None
    at: Annotated[Texts, _option("NAME=1,2", "Values to give a variable in those")] = None
    balanced: Annotated[bool, Option("--balanced", help="Weight other factors equally.")] = False
    against: Annotated[Texts, _option("LEVEL", "Contrast with this level alone")] = None
    adjust: Annotated[str | None, Option(metavar="HOW", help="tukey, holm or none.")] = None

    def __post_init__(self) -> None:
        averages = self.means or self.contrasts
        for given, needed, problem in (
            (
                self.within or self.at,
                averages or self.effects,
                "--within and --at need --effects, --means or",
            ),
            (self.balanced, averages, "--balanced needs --means or"),
            (self.against or self.adjust, self.contrasts, "--against and --adjust need"),
        ):
            if given and not needed:
                raise bh.BetahatError(f"{problem} --contrasts.")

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

        pairs = (setting.rpartition("=") for setting in self.at or ())
        at = {name.strip(): values.split(",") for name, _, values in pairs}
        if "" in at:
            raise bh.BetahatError("--at takes a variable and its values, as in --at age=30,50.")
        estimate, source, adjust = fit._estimate, fit._source, self.adjust or "tukey"
        if self.anova:
            terms = fit.anova()
            yield "anova", "Type 2 ANOVA", {name: terms[name] for name in terms.columns}
        if self.importance:
            shares = fit.importance()
            yield (
                "importance",
                "Shares of R-squared",
                {name: shares[name] for name in shares.columns},
            )
        if self.effects:
            yield (
                "effects",
                "Marginal effects",
                effects.marginal_effects(estimate, source, None, self.within, at),
            )
        for of in self.means or ():
            found = effects.marginal_means(estimate, source, of, self.within, at, self.balanced)
            yield "means", "Marginal means", found
        for of in self.contrasts or ():
            asked = of, self.within, at, self.against, adjust, self.balanced
            yield (
                "contrasts",
                f"Contrasts of {of} (adjustment: {adjust})",
                effects.contrasts(estimate, source, *asked),
            )
        if self.estimate:
            yield "estimates", "Estimates", effects.expressions(estimate, self.estimate)

    def answers(self, result: Any) -> tuple[list[str], dict[str, Any]]:
        """The answers for each response: as blocks of text, and as lists of records for JSON."""
        blocks: list[str] = []
        records: dict[str, list[Any]] = {}
        is_several = isinstance(result, bh.MultiFit)
        for fit in (result if is_several else [result]) if self else ():
            whose, own = f" for {fit.response}" * is_several, {"response": fit.response}
            for key, title, columns in self._tables(fit):
                values = zip(*columns.values(), strict=True)
                rows = [dict(zip(columns, row, strict=True)) for row in values]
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


asks_questions = options.option_group("questions", Questions)
