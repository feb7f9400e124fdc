"""The loops of `graphs`, compiled."""

from betahat._core.absorbing import graphs
from betahat._core.simd import allocating_kernel

peel_singletons = allocating_kernel(graphs.peel_singletons)
sparse_factor = allocating_kernel(graphs.sparse_factor)
solve_factored = allocating_kernel(graphs.solve_factored)
