"""The model file: JSON that holds a fit's summary and none of its rows."""

from betahat._store.disk import read, save
from betahat._store.reading import from_document
from betahat._store.writing import State, to_document

__all__ = ["State", "from_document", "read", "save", "to_document"]
