"""Files and frames, turned into chunks of typed columns."""

from betahat._sources.opening import open_source
from betahat._sources.options import file

__all__ = ["file", "open_source"]
