"""center(), scale() and poly(): transforms that are learnt from the data and then fixed."""

from __future__ import annotations

from typing import Any, NamedTuple

from betahat._formula import Node
from betahat._formula.functions import option


def is_learnt(node: Node) -> bool:
    if node.kind != "call":
        return False
    return node.value in ("center", "scale") or (node.value == "poly" and not option(node, "raw"))


class Basis(NamedTuple):
    """u = (x - centre) / scale, and the orthonormal polynomials in u.

    The monic ones follow p[k+1] = (u - alphas[k]) p[k] - norms[k] / norms[k-1] p[k-1], where
    norms[k] is the sum of p[k]**2 over the data.
    """

    centre: float
    scale: float = 1.0
    alphas: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    def standardise(self, x: Any) -> Any:
        return x - self.centre if self.scale == 1 else (x - self.centre) * (1 / self.scale)

    def polynomials(self, x: Any) -> list[Any]:
        u = self.standardise(x)
        monic = [1.0, u - self.alphas[0]]
        for k in range(1, len(self.alphas)):
            fall = self.norms[k] / self.norms[k - 1]
            monic.append((u - self.alphas[k]) * monic[k] - monic[k - 1] * fall)
        return [p * norm**-0.5 for p, norm in zip(monic[1:], self.norms[1:], strict=True)]
