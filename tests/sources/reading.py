"""Reading a source to its end, as plain Python values."""

import numpy as np
import pytest

from betahat._errors import BetahatError
from betahat._sources import open_source
from betahat._sources.chunk import Request


def chunks(data, numbers=(), labels=(), rows=1 << 18):
    source = open_source(data, [*numbers, *labels])
    return [part() for part in source.parts(Request(tuple(numbers), tuple(labels), rows))]


def numbers_in(found, name):
    values = np.concatenate([chunk.numbers[name] for chunk in found]).astype(float)
    return [None if value != value else value for value in values.tolist()]


def levels_in(found, name):
    named = [(chunk.labels[name].codes, [*chunk.labels[name].names(), None]) for chunk in found]
    return [names[code] for codes, names in named for code in codes]


def numbers(data, name="x", **options):
    return numbers_in(chunks(data, [name], **options), name)


def levels(data, name="x", **options):
    return levels_in(chunks(data, labels=[name], **options), name)


def kind(data, name="x"):
    return open_source(data, [name]).column_type(name).kind


def notes_in(found):
    return " ".join(note for chunk in found for note in chunk.notes)


def refused(action, *words):
    with pytest.raises(BetahatError) as refusal:
        action()
    assert all(word in str(refusal.value) for word in words), refusal.value
