"""BKT run forwards: students practise, one attempt at a time, until something stops them."""

from collections.abc import Callable, Iterator

import numpy as np

from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.likelihood import FORGET, GUESS, INITIAL, LEARN, SLIP
from knowtrace.models.runtime.compilation import Bools, Floats, Ints


def practise(
    n_sequences: int,
    choose: Callable[[Ints, int], Floats],
    stops: Callable[[Ints, int, Ints], Bools],
    rng: np.random.Generator,
) -> Iterator[tuple[Ints, Bools]]:
    """For each attempt in turn, the sequences that are still going and their answers.

    Args:
        choose: `choose(going, attempt)` gives the 5 rates of each one's attempt. Attempts count from 0.
        stops: `stops(going, attempt, streak)` says who stops after it; `streak` counts right answers in a row.
    """
    going = np.arange(n_sequences)
    attempt = 0
    streak = np.zeros(n_sequences, dtype=np.int64)
    while len(going):
        now = choose(going, attempt)
        if attempt == 0:
            known = rng.random(len(going)) < now[:, INITIAL]
        correct = rng.random(len(going)) < np.where(known, 1 - now[:, SLIP], now[:, GUESS])
        yield going, correct
        known = rng.random(len(going)) < np.where(known, 1 - now[:, FORGET], now[:, LEARN])
        streak = (streak + 1) * correct
        stay = ~stops(going, attempt, streak)
        going, known, streak = going[stay], known[stay], streak[stay]
        attempt += 1


def replay(sequences: Sequences, rates: Floats, rng: np.random.Generator) -> Ints:
    """New answers to the same attempts: (..., attempts) from rates of shape (..., classes, 5)."""
    lengths = np.diff(sequences.bounds)
    by_copy = rates.reshape(-1, *rates.shape[-2:])
    answers = np.empty((len(by_copy), len(sequences.correct)), dtype=np.int64)
    copy, sequence = np.indices((len(answers), len(lengths))).reshape(2, -1)
    first = sequences.bounds[sequence]

    def choose(going: Ints, attempt: int) -> Floats:
        return np.asarray(by_copy[copy[going], sequences.class_index[first[going] + attempt]])

    def stops(going: Ints, attempt: int, streak: Ints) -> Bools:
        return lengths[sequence[going]] <= attempt + 1

    for attempt, (going, correct) in enumerate(practise(len(copy), choose, stops, rng)):
        answers[copy[going], first[going] + attempt] = correct
    return np.asarray(answers.reshape(*rates.shape[:-2], -1))
