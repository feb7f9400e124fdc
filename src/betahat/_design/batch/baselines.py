"""Fits that share their coefficients' names, although some lack levels of a factor."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Mask
from betahat._core.levels import INDICATOR
from betahat._design.design import Design
from betahat._design.levels.coding import Coding, Factor, contrast_pattern, has_chosen_reference
from betahat._formula import Node


class _Contrast(NamedTuple):
    factor: Factor
    cells: Mask  # cells x levels: the level that each cell has
    columns: Mask  # levels x predictors: the contrasts of each level
    relative: Mask  # the coefficients whose meaning depends on the reference level
    movable: bool  # whether a fit without that level would take its own first one


class Baselines:
    """Each method takes `present`, fits x cells: which indicators are not zero throughout."""

    def __init__(self, design: Design, coding: Coding) -> None:
        self.design, self.coding = design, coding
        self.cells = [key for key in coding.keys if key.multiplier == INDICATOR]

    @cached_property
    def _contrasts(self) -> list[_Contrast]:
        factors = self.coding.factors.items()
        return [
            self._contrast(n, f) for n, f in factors if n in self.coding.contrasted and f.levels[1:]
        ]

    def _contrast(self, node: Node, factor: Factor) -> _Contrast:
        formula, predictors = self.design.formula, self.coding.predictors
        sets = self.design.factor_sets
        own = [  # this factor's level in each cell; None in a cell of other factors
            dict(zip(sets[key.block].factors, key.cell, strict=True)).get(node)
            for key in self.cells
        ]
        columns = np.zeros((len(factor.levels), len(predictors)), bool)
        pattern = contrast_pattern(self.design, self.coding.factors)
        for j, predictor in enumerate(predictors):
            if node in pattern[predictor.term]:
                columns[factor.levels.index(predictor.levels[node]), j] = True

        def margin(term: tuple[Node, ...]) -> frozenset[Node]:
            # Without an intercept, the levels of a factor stand in for it.
            constant = not formula.intercept and all(map(self.design.is_factor, term))
            return frozenset(() if constant else term) - {node}

        terms = [formula.terms[p.term] for p in predictors]
        margins = {margin(terms[j]) for j in np.flatnonzero(columns.any(axis=0))}
        relative = np.array([margin(term) in margins for term in [()] * formula.intercept + terms])
        chosen = has_chosen_reference(node)
        cells = np.array([[mine == level for level in factor.levels] for mine in own])
        return _Contrast(factor, cells, columns, relative, not (chosen or factor.sum_coded))

    def _each(self, present: Mask) -> Iterator[tuple[_Contrast, Mask, Mask]]:
        """Each factor, the levels that each fit has, and the fits with rows but no reference."""
        for contrast in self._contrasts:
            levels, factor = present.astype(np.float32) @ contrast.cells > 0, contrast.factor
            lacking = ~levels[:, factor.levels.index(factor.reference)] & levels.any(axis=1)
            yield contrast, levels, lacking

    def cleared(self, present: Mask) -> Mask:
        """Fits x predictors: those that a fit of the same rows alone would not have."""
        cleared = np.zeros((len(present), len(self.coding.predictors)), bool)
        for contrast, levels, lacking in self._each(present):
            if contrast.factor.sum_coded:
                cleared |= (~levels).astype(np.float32) @ contrast.columns > 0
            elif contrast.movable:
                cleared[lacking] |= contrast.columns[levels[lacking].argmax(axis=1)]
        return cleared

    def undefined(self, present: Mask) -> Mask:
        """Fits x coefficients: those that compare with a level that the fit lacks."""
        size = len(self.coding.predictors) + self.design.formula.intercept
        undefined = np.zeros((len(present), size), bool)
        for contrast, _, lacking in self._each(present):
            if not contrast.movable:
                undefined[lacking] |= contrast.relative
        return undefined

    def lacking(self, present: Mask) -> Iterator[tuple[Factor, bool, Mask]]:
        """Each factor, whether its baseline can move, and the fits that lack it."""
        return ((c.factor, c.movable, lacking) for c, _, lacking in self._each(present))
