"""Sums over neighbouring rows that merge across chunks. Rows that were left out are passed over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.time_order import TimeOrder


def _lagged_products(values: Floats, residuals: Floats, order: int, lead: int = 0) -> Floats:
    """The sums of `values[:, t] * residuals[t + lead - lag]` for each lag from 0 to `order`."""
    products = np.zeros((len(values), order + 1))
    for lag in range(order + 1):
        shift = lead - lag
        start, stop = max(0, -shift), min(values.shape[1], len(residuals) - shift)
        if start < stop:
            products[:, lag] = values[:, start:stop] @ residuals[start + shift : stop + shift]
    return products


class LaggedProducts(NamedTuple):
    """For some series, of which the first is the residuals, their products with earlier ones."""

    products: Floats  # series x lags, from lag 0
    jumps: float  # the sum of squared steps; from `products` it would cancel
    head: Floats  # series x the first few rows
    tail: Floats  # the last few residuals
    times: TimeOrder

    @staticmethod
    def of(series: Floats, order: int, times: TimeOrder) -> LaggedProducts:
        steps = series[0, 1:] - series[0, :-1]
        products = _lagged_products(series, series[0], order)
        head, tail = series[:, :order].copy(), series[0, -order:].copy()
        return LaggedProducts(products, float(steps.dot(steps)), head, tail, times)

    def merge(self, later: LaggedProducts) -> LaggedProducts:
        order = self.products.shape[1] - 1
        across = _lagged_products(later.head, self.tail, order, lead=len(self.tail))
        step = later.head[0, 0] - self.tail[-1] if len(self.tail) and len(later.tail) else 0
        return LaggedProducts(
            self.products + later.products + across,
            self.jumps + later.jumps + step**2,
            np.hstack([self.head, later.head])[:, :order],
            np.concatenate([self.tail, later.tail])[-order:],
            self.times.merge(later.times),
        )

    def lag_products(self) -> Floats:
        """The cross-products of the residuals' lags from 1, with zeros before the first row."""
        order = len(self.tail)
        apart = np.subtract.outer(np.arange(order), np.arange(order))
        past_the_end = self.tail[::-1][np.abs(apart)] * (apart <= 0)
        return self.products[0, np.abs(apart)] - past_the_end.T @ past_the_end
