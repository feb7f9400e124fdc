"""The model of some of another's terms, on the same rows."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from betahat._design.conversion.selection import column_map
from betahat._design.design import Design
from betahat._design.filtering import filtered
from betahat._errors import BetahatError
from betahat._formula import Node, expand, quote, transform_of
from betahat._formula.functions import keeps_missing
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._models.fitting import fit_blocks, noted
from betahat._models.ols import solve_model
from betahat._sources.chunk import Source


def _spelt(node: Node) -> str:
    """A variable as a formula must write it."""
    if node.kind == "name":
        return node.spelling
    if node.value == "C" and node.label == node.args[0].value:  # from `C(., missing="level")`
        options = transform_of(node).options.items()
        given = (f", {k}={json.dumps(v, ensure_ascii=False)}" for k, v in options if v is not None)
        return f"C({node.args[0].spelling}{''.join(given)})"
    return node.label if node.kind == "call" and node.value != "%in%" else f"({node.label})"


def _written(nodes: Iterable[Node], between: str = ":") -> str:
    return between.join(map(_spelt, nodes))


def _design_of(whole: Design, terms: Sequence[int], gaps: Iterable[str]) -> Design:
    """The design of some terms, kept by a condition to the rows that have the columns in `gaps`."""
    formula = whole.formula
    parts = [_written(formula.terms[j]) for j in terms] + list(map(_spelt, formula.offsets))
    right = " + ".join(parts if formula.intercept else ["0", *parts]) or "1"
    if formula.absorbed:
        right += " | " + " + ".join(
            f"{_written(term)}[{_written(slopes, ', ')}]" if slopes else _written(term)
            for term, slopes in zip(formula.absorbed, formula.slopes, strict=True)
        )
    text = f"{formula.responses[0].spelling} ~ {right}"
    design = replace(whole, formula=expand(text))
    design = replace(design, learnt={node: whole.learnt[node] for node in design.learnable})
    needed, tests = {*design.model_request.numbers, *design.model_request.labels}, []
    for name in gaps:
        if name not in whole.types:
            if all(node.label != name for node in design.binned):
                raise BetahatError(
                    f"Some rows lie outside the breaks of {name}, so the model without it would "
                    "have other rows. Widen the breaks, or leave those rows out with where=."
                )
        elif name in whole.optional:
            tests += [_spelt(node) for node in whole.optional[name] if not keeps_missing(node)]
        elif name not in needed or name in design.optional:
            tests.append(quote(name))
    # is.na() cannot hold %in%, but any value equals itself unless it is missing.
    conditions = [f"({whole.where.spelling})"] if whole.where and tests else []
    conditions += [f"{x} == {x}" if "%in%" in x else f"!is.na({x})" for x in dict.fromkeys(tests)]
    return filtered(design, " & ".join(conditions) or None)


def submodel(
    whole: LinearModel, terms: Sequence[int], source: Source | None, notes: Sequence[str]
) -> LinearModel:
    """The model of some terms on the same rows, with notes that are saved along with it."""
    design = _design_of(whole.design, terms, whole.statistics.omitted.missing)
    if source and design.absorbed:
        [model] = fit_blocks([design], source)
    else:
        model = solve_model(design, whole.statistics.map(column_map(whole.design, design)))
        [model] = with_measured_sse([model], source) if source else [model]
    return replace(noted(model, notes), known=whole.known)
