"""The loops of `graphs`, compiled."""

from betahat._core.absorbing import graphs
from betahat._core.simd import kernel

peel_singletons = kernel(graphs.peel_singletons)
sparse_factor = kernel(graphs.sparse_factor)
solve_factored = kernel(graphs.solve_factored)
