"""From a document to a fit. Nothing in it is trusted: a checksum is easy to forge."""

from __future__ import annotations

from collections import Counter
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from betahat import _limits
from betahat._core.levels import INDICATOR, LevelKey, LevelSums
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import solve
from betahat._core.summary import Summary
from betahat._core.tolerances import SAVED_SOLUTION_ERROR, TIGHT_FIT_SHARE
from betahat._design.blocks import block_of
from betahat._design.design import Design
from betahat._design.levels.coding import code
from betahat._design.provenance import ModelFile
from betahat._design.rows import Omitted, label
from betahat._design.statistics import Smearing, SufficientStatistics
from betahat._errors import BetahatError
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.covariance import CLASSICAL, Covariance, FittedBlock, kind_of
from betahat._inference.covariance.kind import KINDS, CovarianceKind
from betahat._inference.model import LinearModel
from betahat._models.absorbed.model import AbsorbedModel
from betahat._models.fitting import finished
from betahat._models.ols import OlsModel
from betahat._store.absorbed import read_absorbed
from betahat._store.design_section import read_design
from betahat._store.file_records import read_record
from betahat._store.migration import from_version_1
from betahat._store.penalised import read_penalised
from betahat._store.values import Damaged, Field, checksum
from betahat._store.writing import FORMAT, VERSION, State

_SECTIONS = {"format", "version", "checksum", "design", "rows", "solution", "covariance", "moments"}


def foreign(title: str) -> BetahatError:
    return BetahatError(
        f"{title} is not a betahat model file. Those are written by fit.save() and by --save."
    )


def damaged(title: str, reason: object) -> BetahatError:
    return BetahatError(
        f"{title} is damaged: {str(reason).rstrip('.')}. Restore a copy, or fit the model again."
    )


def from_document(document: Any, title: str = "The model", path: Path | None = None) -> State:
    """Check a document, which may come from `path`, and solve the model again from its moments."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign(title)
    root = Field(document)
    try:
        if (version := root["version"].whole(1, 1e9)) > VERSION:
            raise BetahatError(
                f"{title} has version {version} of the model format, which is newer than this "
                f"betahat's version {VERSION}. Upgrade betahat."
            )
        widths = (block["moments"]["width"].whole(1) for block in root["blocks"] or [root])
        if (width := max(widths, default=0)) > _limits.COLUMNS:
            raise BetahatError(
                f"{title} declares {width:,} design columns; the limit is {_limits.COLUMNS:,}."
            )
        if root["checksum"].text() != checksum(document):
            raise Damaged("its contents do not match its checksum, so they were changed")
        if unknown := document.keys() - _SECTIONS - {"absorbed", "blocks", "penalty"}:
            raise BetahatError(
                f"{title} has a section {min(unknown)[:40]!r} from a newer betahat. Upgrade it."
            )
    except (Damaged, OverflowError, RecursionError) as fault:
        raise damaged(title, fault) from None
    try:
        with np.errstate(all="ignore"):
            return _state(Field(from_version_1(root)) if version == 1 else root, path)
    except (Damaged, BetahatError) as fault:
        raise damaged(title, fault) from None


def _state(root: Field, path: Path | None) -> State:
    whole, entries = read_design(root["design"]), list(root["blocks"] or [root])
    every = range(len(whole.targets))
    sets = [
        tuple(item.whole(0, every[-1]) for item in entry["positions"])
        if root["blocks"]
        else (*every,)
        for entry in entries
    ]
    held = [position for own in sets for position in own]
    is_partition = sets and all(own and [*own] == sorted(own) for own in sets)
    root["blocks"].require(is_partition and len({*held}) == len(held), "hold each response once")
    rows = _statistics(root["rows"])
    if path is not None:
        rows = rows._replace(
            model_files=(ModelFile(path, root["checksum"].text(), rows.rows_read),)
        )
    blocks, shown = [], []
    for entry, own in zip(entries, sets, strict=True):
        blocks.append(_block(entry, block_of(whole, own), rows))
        shown += [own[item.whole(0, len(own) - 1)] for item in entry["solution"]["shown"]]
    solution = entries[0]["solution"]
    several, is_whole = solution["several"].value is True, sorted(shown) == [*every]
    is_one = len(shown) == len(blocks) == 1
    solution["shown"].require(is_whole if several else is_one, "list one response, or all")
    is_alike = len({(model.names, covariance.kind) for model, covariance in blocks}) == 1
    root["blocks"].require(is_alike, "have the same coefficients and kind of covariance")
    return State(tuple(blocks), tuple(sorted(shown)), several)


def _block(field: Field, design: Design, rows: SufficientStatistics) -> FittedBlock:
    statistics = rows._replace(summary=_summary(field["moments"], design))
    if input_error := field["moments"]["blur"]:
        pairs = zip(design.numeric, input_error.array(len(design.numeric)).tolist(), strict=True)
        statistics = statistics._replace(
            input_error={frozenset(c): squares for c, squares in pairs if squares > 0}
        )
    if field["penalty"]:
        return FittedBlock(read_penalised(field, design, statistics), Covariance())
    is_robust = bool(field["covariance"]["meat"])
    model = _checked(field["solution"], finished(_solved(field, design, statistics)), is_robust)
    return FittedBlock(model, _covariance(field["covariance"], model))


def _summary(field: Field, design: Design) -> Summary:
    columns, width = len(design.numeric), field["width"].whole()
    labels = tuple(map(label, design.numeric))
    field["columns"].require(field["columns"].texts() == labels, "match the formula")
    has_levels = bool(design.factor_sets)
    field["width"].require(width > columns if has_levels else width == columns, "count the columns")
    numeric = CentredMoments(
        field["weight"].extended(),
        field["mean"].extended(columns),
        field["cross"].extended(columns, columns),
    )
    field["weight"].require(numeric.weight.hi > 0, "be positive")
    sizes = np.sqrt(abs(numeric.squares()))
    is_possible = (abs(numeric.cross.hi) <= 2 * np.outer(sizes, sizes)).all()
    field.require(is_possible and np.isfinite(sizes).all(), "have correlations from -1 to 1")
    if not has_levels:
        return Summary(numeric)
    levels = _levels(field["levels"], design, width - columns)
    _check_cell_sums(field["levels"]["sums"], levels, numeric)
    reach = 4 * sizes.max() * max(sizes.max(), np.sqrt(numeric.weight.hi)) + 4 * numeric.weight.hi
    largest = max(abs(levels.cross.hi).max(), abs(levels.products.hi).max())
    field["levels"].require(largest <= reach, "have sums no larger than those of all the rows")
    return Summary(numeric, levels)


def _levels(field: Field, design: Design, size: int) -> LevelSums:
    cells = [item.texts() for item in field["cells"]]
    field["cells"].require(len(cells) == size, f"have {size:,} entries")
    blocks, multipliers = (map(int, field[key].array(size)) for key in ("blocks", "multipliers"))
    keys = tuple(map(LevelKey, blocks, multipliers, cells))
    sets, distinct = design.factor_sets, {(key.block, key.cell) for key in keys}
    shapes = {(block, len(factor_set.factors)) for block, factor_set in enumerate(sets)}
    field.require({(block, len(cell)) for block, cell in distinct} == shapes, "match the factors")
    present = set(keys)
    is_complete = size == sum(1 + len(sets[block].multipliers) for block, _ in distinct) and all(
        (block, multiplier, cell) in present
        for block, cell in distinct
        for multiplier in (INDICATOR, *sets[block].multipliers)
    )
    field.require(is_complete, "hold each cell once for each multiplier")
    count = field["pair_count"].whole(size, size * size)
    pairs, sums = field["pairs"].array(2, count), field["sums"].extended(size)
    field["pairs"].require(((pairs >= 0) & (pairs < size)).all(), "be positions of cells")
    cross = field["cross"].extended(size, len(design.numeric))
    return LevelSums(keys, sums, cross, pairs.astype(np.int64), field["products"].extended(count))


def _check_cell_sums(field: Field, levels: LevelSums, numeric: CentredMoments) -> None:
    """Over the cells of any set of factors, each column must add up to its total."""
    blocks, multipliers = np.array([key[:2] for key in levels.keys]).T
    sums, weight = levels.sums.hi, numeric.weight.hi
    field.require((sums[multipliers == INDICATOR] > 0).all(), "give each cell a positive weight")
    totals = np.append(numeric.mean.hi, 1) * weight  # INDICATOR, -1, points at the last
    sizes = np.append(np.sqrt(numeric.squares()) * np.sqrt(weight), weight)[multipliers]
    _, groups = np.unique(blocks * (len(totals) + 1) + multipliers, return_inverse=True)
    gaps = abs(np.bincount(groups, sums)[groups] - totals[multipliers])
    field.require(((gaps <= 1e-6 * sizes) & (abs(sums) <= 2 * sizes)).all(), "add up to the totals")


def _statistics(field: Field) -> SufficientStatistics:
    """The account of the rows. Each block adds its own summary."""
    missing = Counter({item["column"].text(): item["rows"].whole() for item in field["missing"]})
    lost = {item["response"].text(): item["rows"].whole() for item in field["lost"] or ()}
    rows = field["used"].whole(1)
    filtered = field["filtered"].whole() if field["filtered"] else 0
    return SufficientStatistics(
        Summary(CentredMoments.empty(0)),
        rows,
        field["nobs"].whole(rows),
        field["log_weights"].number(-1e200, 1e200),
        Omitted(missing, field["incomplete"].whole(), field["weightless"].whole(), lost, filtered),
        frozenset((item["column"].text(), item["text"].text()) for item in field["spellings"]),
        field["notes"].texts(),
        tuple(map(read_record, field["files"])),
        smearing={
            item["response"].text(): Smearing(item["factor"].number(0), item["variance"].number(0))
            for item in field["smearing"] or ()
        },
    )


def _solved(root: Field, design: Design, statistics: SufficientStatistics) -> LinearModel:
    coding = code(design, statistics.summary)
    model: OlsModel | AbsorbedModel
    if design.absorbed or root["absorbed"]:
        model = read_absorbed(root["absorbed"], design, statistics, coding)
    else:
        model = OlsModel.solve(design, statistics, coding, coding.moments(statistics.summary))
    # Version 1 kept the columns of a reference level whose margin only the data span.
    return model if model.names == root["solution"]["names"].texts() else model.with_baselines()


def _checked(field: Field, model: LinearModel, is_robust: bool) -> LinearModel:
    """The solved model, which must be the one that was saved."""
    field["names"].require(field["names"].texts() == model.names, "match the formula and levels")
    saved = [[item.number() if item else np.nan for item in column] for column in field["coef"]]
    shape = [len(model.names)] * len(model.responses)
    field["coef"].require(list(map(len, saved)) == shape, "have a value for each name")
    sse = field["sse"].array(len(model.responses))
    coef = np.transpose(saved)
    if ((kept := ~np.isnan(coef[model.intercept :, 0])) != model.solution.kept).any():
        # Another version or machine may have judged a nearly collinear column otherwise.
        floor = model.collinearity_floor.keeping(kept, model.cross)
        solution = solve(model.cross, model.p, floor, model.nobs)
        model = replace(model, collinearity_floor=floor, solution=solution)
    scale = model.explained_scale
    # Another machine's BLAS rounds otherwise, and a tight fit's SSE was measured on the rows.
    slack = SAVED_SOLUTION_ERROR * (
        abs(coef) + np.sqrt(model.unscaled_variances)[:, None] * np.sqrt(scale)
    )
    agrees = np.where(model.kept[:, None], abs(coef - model.coef) <= slack, np.isnan(coef))
    field["coef"].require(agrees.all() and model.df_resid >= 0, "follow from the moments")
    agrees = abs(sse - model.solution.sse) <= SAVED_SOLUTION_ERROR * sse + TIGHT_FIT_SHARE * scale
    field["sse"].require(
        (agrees & (sse >= 0) & np.isfinite(scale)).all(), "follow from the moments"
    )
    if is_robust and not np.array_equal(coef, model.coef, equal_nan=True):
        # The fit may have been solved again, for the sake of its smallest errors.
        exact = replace(model.in_extended_precision(), exact=False)
        if np.array_equal(coef, exact.coef, equal_nan=True):
            model = exact
    if not np.array_equal(sse, model.solution.sse):  # else keep all that was worked out above
        model = replace(model, solution=model.solution._replace(sse=sse))
    return replace(model, corrected_coef=coef) if model.needs_correction else model


def _option(field: Field) -> Any:
    """A field of a kind of covariance. Other programs may have written 4 as 4.0."""
    if isinstance(field.value, list):
        return tuple(field.value)
    is_whole = isinstance(field.value, float) and field.value.is_integer()
    return int(field.value) if is_whole else field.value


def _kind(field: Field) -> CovarianceKind:
    kind = KINDS[field["kind"].text(KINDS)]
    return kind_of(kind(**{option.name: _option(field[option.name]) for option in fields(kind)}))


def _covariance(field: Field, model: LinearModel) -> Covariance:
    kind, size, meat = _kind(field), len(model.names), None
    matrix, auxiliary = None, []
    if field["meat"]:
        field["meat"].require(kind != CLASSICAL, "be null for classical errors")
        meat = field["meat"].array(len(model.responses), size, size)
        matrix = field["matrix"].array(len(model.responses), size, size)
        saved = list(field["auxiliary"] or ())
        field.require(len(saved) == len(model.auxiliary), "have a meat for each first stage")
        for item, (own, at) in zip(saved, model.auxiliary, strict=True):
            auxiliary.append(item.array(len(own.responses), len(at), len(at)))
    df = field["df"].whole() if field["df"] else None
    freedom = _freedom(field["freedom"], size) if kind.needs == "jackknife" else None
    label, notes = field["label"].text(), field["notes"].texts()
    return Covariance(
        kind, label, meat, df, notes, matrix, freedom=freedom, auxiliary=tuple(auxiliary)
    )


def _freedom(field: Field, size: int) -> Freedom:
    clusters, rows = field["clusters"].whole(), size + 2 * field["links"].whole()
    lost = field["lost"].array(field["lost_count"].whole(), size)
    return Freedom(lost, field["terms"].array(clusters, rows, size))
