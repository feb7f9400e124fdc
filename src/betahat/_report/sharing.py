"""Pages and derivations are passed on to others, so they name files without their folders."""

from betahat._design.statistics import SufficientStatistics
from betahat._inference.estimate import Estimate
from betahat._inference.notes import notes


def without_folders(sentence: str, statistics: SufficientStatistics) -> str:
    """The longest path goes first, as a shorter one may be the end of it."""
    named = (record for record in statistics.files if record.title in sentence)
    for record in sorted(named, key=lambda record: -len(record.title)):
        sentence = sentence.replace(record.title, record.name)
    return sentence


def shared_notes(*estimates: Estimate) -> list[str]:
    return [without_folders(note, estimates[0].model.statistics) for note in notes(*estimates)]
