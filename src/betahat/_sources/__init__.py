"""Files and frames, turned into chunks of typed columns."""

from betahat._sources.databases.query import sql
from betahat._sources.files.options import file
from betahat._sources.opening import open_source

__all__ = ["file", "open_source", "sql"]
