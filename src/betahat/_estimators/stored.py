"""Fits from model files, and from other fits."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from betahat._errors import BetahatError
from betahat._files import PathLike
from betahat._fit import Fit, MultiFit, from_state
from betahat._models import combine
from betahat._models.penalised.model import PenalisedModel
from betahat._penalised import PenalisedFit, unwrapped
from betahat._store import read


def load(path: PathLike) -> Any:
    """Read a model file that `Fit.save` or ``--save`` wrote. Nothing in it is ever run.

    The fit predicts, prints, tests, explains, updates and merges. It has no rows, so no residuals.

    Returns
    -------
    Fit; MultiFit for several responses; or PenalisedFit

    Examples
    --------
    >>> import tempfile, betahat as bh
    >>> fit = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.0, 4.5, 5.5, 8.0]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/model.json")
    ...     bh.load(f"{folder}/model.json").predict({"x": [10]}).round(2)
    array([19.25])
    """
    fit = from_state(read(path))
    return PenalisedFit(fit) if isinstance(fit._model, PenalisedModel) else fit


def _titled(position: int, item: Any) -> tuple[str, Fit | MultiFit]:
    if isinstance(item, str | os.PathLike):
        return os.fspath(item), from_state(read(item))
    item = unwrapped(item)
    if not isinstance(item, Fit | MultiFit):
        raise BetahatError(
            f"merge() takes fits and model files, but item {position} is of type "
            f"{type(item).__name__}. To add rows to a fit, use fit.update(data). To join moments, "
            "fit the model to each, and merge those fits."
        )
    return f"model {position}", item


def merge(fits: Iterable[Any], *, vcov: Any = None) -> Any:
    """The fit of all the rows of several fits of one model.

    Terms may be in any order, and levels match by name. The result is written as the first fit is.

    Parameters
    ----------
    fits
        Fits, or paths of model files. One whose rows another holds already is refused.
    vcov
        By default the fits' own. A robust covariance needs their rows, which loaded models lack.

    Returns
    -------
    Fit, or MultiFit for several responses

    Notes
    -----
    These rules hold for `Fit.update` too. Other terms, responses, offsets or weight columns are
    refused. A new level may become the baseline. If a column's type differs between the parts, the
    coarser rounding decides what is collinear. A new file's `na=` is added to the model's; the
    separator, encoding and sheet belong to each file.

    `center`, `scale` and `poly` stay as the first part learnt them if there are analytic weights,
    or rows that were left out for other columns' missing values. Inside another function, or in an
    interaction without its margins, `update` keeps them and `merge` refuses.

    The result can give residuals for all its rows if they are local files or tables fitted in this
    process. With classical errors it lets go of them after 32 parts or 16 million cells in memory,
    so that a loop of updates does not grow.

    A file of up to 512 KiB is known by a hash of its bytes. A larger one is known by its size, 127
    KiB sampled from it, its number of rows and its columns' means. A file has grown from another if
    it is longer and agrees with it at places sampled through four fifths of it; for a file with
    under 128 bytes of rows, or a model of format 1, the longer file must still be there. Files in
    any format share rows if the model's columns open with the same ones, up to the eighth distinct
    response. Other sheets and other partitions count as other files.

    Examples
    --------
    >>> import betahat as bh
    >>> monday = bh.ols("y ~ x", {"x": [1, 2], "y": [2.0, 4.5]})
    >>> tuesday = bh.ols("y ~ x", {"x": [3, 4], "y": [5.5, 8.0]})
    >>> round(bh.merge([monday, tuesday]).coef["x"], 2)
    1.9
    """
    if isinstance(fits, str | MultiFit) or not isinstance(fits, Iterable):
        raise BetahatError("merge() takes a list of fits, as in merge([a, b]).")
    titled = [_titled(position, item) for position, item in enumerate(fits, 1)]
    if not titled:
        raise BetahatError("merge() needs at least one fit.")
    for title, fit in titled:
        fit._known.require(f"Merging {title}")
        fit._model.require("merging", "merge()")
    first = titled[0][1]
    if not titled[1:]:
        return first if vcov is None else first.with_vcov(vcov)
    parts = [combine.Part.of(name, fit._blocks, fit._source) for name, fit in titled]
    shown = {
        frozenset(part.design.formula.responses[j] for j in fit._shown)
        for part, (_, fit) in zip(parts, titled, strict=True)
    }
    if len(shown) > 1:
        raise BetahatError("These are not the same model: they have different responses.")
    kinds = [fit._covariance.kind for _, fit in titled]
    return first._with(*combine.merge(parts, kinds, vcov))
