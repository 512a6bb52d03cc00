"""BKT on the kernel: its symbols, its table, and the gradient in terms of its five probabilities.

Every attempt belongs to a *class*, and `rates` is (classes, 5): each class's probabilities, in the order of
`RATES`. An attempt's class gives its guess and slip, and the learning and forgetting that follow it. A
sequence starts from the `initial` of its first attempt's class. State 0 is unknown, and state 1 is known.
"""

from typing import Any

import numpy as np

from knowtrace.models.hmm.kernel import root_log_likelihoods, total_and_slopes, total_log_likelihood
from knowtrace.models.hmm.product_graph import Plan, make_plan
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined
from knowtrace.models.runtime.vectors import Quad, load, quad, repeated, store

RATES = ("initial", "learn", "forget", "guess", "slip")
INITIAL, LEARN, FORGET, GUESS, SLIP = range(5)

#: A guess or slip of exactly 0 would make some answer impossible, and all that follows it undefined.
NEVER = 1e-12
LARGEST_LOGIT = 30.0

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
    return 1 / (1 + np.exp(-min(max(logit, -LARGEST_LOGIT), LARGEST_LOGIT)))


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


@inlined
def answer_matrix(rates: Quad, is_right: bool) -> Quad:
    """The chance of an answer in one state, times that of then moving to another. `rates` are all but `initial`."""
    learn, forget, guess, slip = rates[0], rates[1], rates[2], rates[3]
    complement = repeated(1.0) - rates
    moves = quad(complement[0], learn, forget, complement[1])
    if is_right:
        return moves * quad(guess, guess, complement[3], complement[3])
    return moves * quad(complement[2], complement[2], slip, slip)


@inlined
def answer_events(uses: Quad, is_right: bool) -> tuple[Quad, Quad]:
    """From the expected uses of an `answer_matrix`'s entries: how often each rate's event happened, and did not."""
    by_state = uses + quad(uses[1], uses[0], uses[3], uses[2])
    unknown, known = by_state[0], by_state[3]
    if is_right:
        return quad(uses[1], uses[2], unknown, 0.0), quad(uses[0], uses[3], 0.0, known)
    return quad(uses[1], uses[2], 0.0, known), quad(uses[0], uses[3], unknown, 0.0)


@compiled
def _nodes(rates: Floats, pairs: Ints) -> Floats:
    """The kernel's nodes, with the symbols filled in."""
    nodes = np.empty((3 * len(rates) + len(pairs), 4))
    for c in range(len(rates)):
        of_answers = quad(rates[c, LEARN], rates[c, FORGET], rates[c, GUESS], rates[c, SLIP])
        store(nodes, 3 * c + _WRONG, answer_matrix(of_answers, False))
        store(nodes, 3 * c + _RIGHT, answer_matrix(of_answers, True))
        store(nodes, 3 * c + _START, quad(1 - rates[c, INITIAL], rates[c, INITIAL], 0.0, 0.0))
    return nodes


@compiled
def sequence_log_likelihoods(rates: Floats, pairs: Ints, roots: Ints) -> Floats:
    """The log-likelihood of each distinct sequence of a plan."""
    return root_log_likelihoods(_nodes(rates, pairs), pairs, roots)


@compiled
def log_likelihood(rates: Floats, pairs: Ints, roots: Ints) -> float:
    """That of all the sequences of a plan."""
    return total_log_likelihood(_nodes(rates, pairs), pairs, roots)


@compiled
def expected_events(rates: Floats, pairs: Ints, roots: Ints) -> tuple[float, Floats]:
    """The log-likelihood, and how often each rate's event is expected to have happened and not happened.

    The counts are (classes, 5, 2). They are EM's sufficient statistics.
    """
    nodes = _nodes(rates, pairs)
    total, slopes = total_and_slopes(nodes, pairs, roots)
    events = np.empty((len(rates), 5, 2))
    for c in range(len(rates)):
        wrong = answer_events(load(nodes, 3 * c + _WRONG) * load(slopes, 3 * c + _WRONG), False)
        right = answer_events(load(nodes, 3 * c + _RIGHT) * load(slopes, 3 * c + _RIGHT), True)
        start = load(nodes, 3 * c + _START) * load(slopes, 3 * c + _START)
        happened = wrong[0] + right[0]
        did_not = wrong[1] + right[1]
        events[c, INITIAL, 0] = start[1]
        events[c, INITIAL, 1] = start[0]
        for entry in range(4):
            events[c, LEARN + entry, 0] = happened[entry]
            events[c, LEARN + entry, 1] = did_not[entry]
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
