"""BKT on the kernel: its symbols, its table, and the gradient in terms of its five probabilities.

Every attempt belongs to a *class*, and `rates` is (classes, 5): each class's probabilities, in the order of
`RATES`. An attempt's class gives its guess and slip, and the learning and forgetting that follow it. A
sequence starts from the `initial` of its first attempt's class. State 0 is unknown, and state 1 is known.
"""

from typing import Any

import numpy as np

from knowtrace.models.hmm.kernel import expected_counts, root_log_likelihoods
from knowtrace.models.hmm.product_graph import Plan, make_plan
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined

RATES = ("initial", "learn", "forget", "guess", "slip")
INITIAL, LEARN, FORGET, GUESS, SLIP = range(5)

#: A guess or slip of exactly 0 would make some answer impossible, and all that follows it undefined.
NEVER = 1e-12
_LARGEST_LOGIT = 30.0

# Each class has three symbols: a wrong answer, a right one, and the start of a sequence.
_WRONG, _RIGHT, _START = range(3)


@inlined
def rates_at(values: Floats, slots: Ints) -> Floats:
    """One skill's parameters to (classes, 5) rates. `slots` has the parameter that gives each, or -1 for zero."""
    rates = np.zeros(slots.shape)
    for c in range(len(slots)):
        for r in range(5):
            if slots[c, r] >= 0:
                rates[c, r] = values[slots[c, r]]
    return rates


@inlined
def _logistic(logit: float) -> Any:
    return 1 / (1 + np.exp(-min(max(logit, -_LARGEST_LOGIT), _LARGEST_LOGIT)))


@inlined
def _within(lower: float, upper: float, share: float) -> float:
    return lower + max(upper - lower, 0.0) * share


@inlined
def link(values: Any, limits: Any) -> None:
    """Turn one class's five logits into rates, in place. Each is a share of its room; guess's ends at 1 - slip."""
    # Slip comes last among the rates, so going backwards finds it ready for guess.
    for rate in range(SLIP, -1, -1):
        lower = limits[rate, 0]
        upper = min(limits[rate, 1], 1 - values[SLIP]) if rate == GUESS else limits[rate, 1]
        values[rate] = _within(lower, upper, _logistic(values[rate])) if upper > lower else lower


@compiled
def linked(logits: Floats, limits: Floats) -> Floats:
    """`link` in place, for any number of copies of some classes' (classes, 5) logits."""
    for row in range(len(logits)):
        link(logits[row], limits[row % len(limits)])
    return logits


def logits_of(rates: Floats, limits: Floats) -> Floats:
    """The inverse of `link`, for (..., 5, draws) rates and (..., 5, 2) limits."""
    lower = limits[..., :1]
    upper = np.broadcast_to(limits[..., 1:], rates.shape).copy()
    upper[..., GUESS, :] = np.minimum(upper[..., GUESS, :], 1 - rates[..., SLIP, :])
    shares = ((rates - lower) / (upper - lower).clip(NEVER)).clip(NEVER, 1 - NEVER)
    return np.asarray(np.log(shares) - np.log1p(-shares))


def plan_answers(correct: Ints, classes: Ints, bounds: Ints, n_classes: int) -> tuple[Plan, Ints]:
    """Plan the sequences of answers between `bounds`, and give each one's row in the plan's roots."""
    symbols = _symbols(correct.astype(np.int8, copy=False), classes.astype(np.int32, copy=False), bounds)
    return make_plan(symbols, bounds - bounds[0] + np.arange(len(bounds)), 3 * n_classes)


@compiled
def _symbols(correct: Ints, classes: Ints, bounds: Ints) -> Ints:
    symbols = np.empty(bounds[-1] - bounds[0] + len(bounds) - 1, np.int32)
    for sequence in range(len(bounds) - 1):
        shift = sequence - bounds[0]
        symbols[bounds[sequence] + shift] = 3 * classes[bounds[sequence]] + _START
        for row in range(bounds[sequence], bounds[sequence + 1]):
            symbols[row + shift + 1] = 3 * classes[row] + correct[row]
    return symbols


@compiled
def _table(rates: Floats) -> Floats:
    """Each symbol's 2x2 matrix: the chance of its answer in one state, times that of then moving to the other."""
    table = np.zeros((3 * len(rates), 4))
    for c in range(len(rates)):
        learn, forget, guess, slip = rates[c, LEARN], rates[c, FORGET], rates[c, GUESS], rates[c, SLIP]
        table[3 * c + _START, 0], table[3 * c + _START, 1] = 1 - rates[c, INITIAL], rates[c, INITIAL]
        for answer in (_WRONG, _RIGHT):
            unknown, known = (guess, 1 - slip) if answer == _RIGHT else (1 - guess, slip)
            symbol = 3 * c + answer
            table[symbol, 0], table[symbol, 1] = unknown * (1 - learn), unknown * learn
            table[symbol, 2], table[symbol, 3] = known * forget, known * (1 - forget)
    return table


@compiled
def sequence_log_likelihoods(rates: Floats, pairs: Ints, roots: Ints) -> Floats:
    """The log-likelihood of each distinct sequence of a plan."""
    return root_log_likelihoods(_table(rates), pairs, roots)


@compiled
def expected_events(rates: Floats, pairs: Ints, roots: Ints) -> tuple[float, Floats]:
    """The log-likelihood, and how often each rate's event is expected to have happened and not happened.

    The counts are (classes, 5, 2). They are EM's sufficient statistics.
    """
    total, counts = expected_counts(_table(rates), pairs, roots)
    # The four counts of a symbol are of staying unknown, learning, forgetting and staying known.
    events = np.empty((len(rates), 5, 2))
    for c in range(len(rates)):
        wrong, right, start = counts[3 * c + _WRONG], counts[3 * c + _RIGHT], counts[3 * c + _START]
        events[c, INITIAL, 0], events[c, INITIAL, 1] = start[1], start[0]
        events[c, LEARN, 0], events[c, LEARN, 1] = wrong[1] + right[1], wrong[0] + right[0]
        events[c, FORGET, 0], events[c, FORGET, 1] = wrong[2] + right[2], wrong[3] + right[3]
        events[c, GUESS, 0], events[c, GUESS, 1] = right[0] + right[1], wrong[0] + wrong[1]
        events[c, SLIP, 0], events[c, SLIP, 1] = wrong[2] + wrong[3], right[2] + right[3]
    return total, events


@compiled
def value_and_gradient(rates: Floats, pairs: Ints, roots: Ints) -> tuple[float, Floats]:
    """The log-likelihood and its gradient, which holds for rates strictly between 0 and 1.

    Rates outside [0, 1] have likelihood zero.
    """
    gradient = np.zeros(rates.shape)
    for rate in rates.flat:
        if not 0 <= rate <= 1:
            return -np.inf, gradient
    total, events = expected_events(rates, pairs, roots)
    for c in range(len(rates)):
        for r in range(5):
            if 0 < rates[c, r] < 1:
                gradient[c, r] = events[c, r, 0] / rates[c, r] - events[c, r, 1] / (1 - rates[c, r])
    return total, gradient


@compiled
def linked_value_and_gradient(
    logits: Floats, logit_of: Ints, limits: Floats, pairs: Ints, roots: Ints
) -> tuple[float, Floats]:
    """The log-likelihood and its gradient in some logits, under `link`. `logit_of` is (classes, 5) positions there."""
    shares = np.empty(len(logits))
    for k in range(len(logits)):
        shares[k] = _logistic(logits[k])
    rates = np.empty(logit_of.shape)
    for c in range(len(rates)):
        for rate in range(SLIP, -1, -1):
            upper = min(limits[c, rate, 1], 1 - rates[c, SLIP]) if rate == GUESS else limits[c, rate, 1]
            rates[c, rate] = _within(limits[c, rate, 0], upper, shares[np.uint32(logit_of[c, rate])])

    value, by_rate = value_and_gradient(rates, pairs, roots)
    gradient = np.zeros(len(logits))
    for c in range(len(rates)):
        # Where guess's room ends at 1 - slip, slip moves guess too.
        if limits[c, GUESS, 0] < 1 - rates[c, SLIP] < limits[c, GUESS, 1]:
            by_rate[c, SLIP] -= by_rate[c, GUESS] * shares[np.uint32(logit_of[c, GUESS])]
        for rate in range(5):
            position = np.uint32(logit_of[c, rate])
            above_lowest = rates[c, rate] - limits[c, rate, 0]
            gradient[position] += by_rate[c, rate] * above_lowest * (1 - shares[position])
    return value, gradient
