"""What the commands share in handling a result and printing it."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import betahat as bh
from betahat._report.text import plain
from betahat.cli.options import print_json


def each_response(result: Any) -> Iterable[Any]:
    return result if isinstance(result, bh.MultiFit) else [result]


def require_unpenalised(result: Any, consequence: str) -> None:
    """Refuse a saved lasso or ridge, for an option that needs standard errors."""
    if isinstance(result, bh.PenalisedFit):
        raise bh.BetahatError(f"A penalised fit has no standard errors, {consequence}.")


def as_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def paragraphs(parts: Iterable[Any]) -> str:
    return "\n\n".join(map(str, parts))


def one_or_list(results: Sequence[Any]) -> Any:
    """For JSON: the record of the only response's result, or a list with a record for each."""
    records = [result.to_dict() for result in results]
    return records if len(records) > 1 else records[0]


def print_notes(notes: Iterable[str]) -> None:
    """To standard error, for a command whose standard output may hold a table."""
    sys.stderr.writelines(f"Note: {plain(note)}\n" for note in notes)


def print_fit(result: Any, json: bool) -> None:
    if json:
        print_json(result.to_dict())
    else:
        print(result)
