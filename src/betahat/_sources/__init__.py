"""Files and frames, turned into chunks of typed columns."""

from betahat._sources.thin import file, open_source

__all__ = ["file", "open_source"]
