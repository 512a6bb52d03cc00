"""The likelihood of logits that are sums of two parts, and its gradient.

An attempt's logits are those of its *cell*, such as a template in a skill, plus those of its *pattern* of covariates.
There are far fewer cells and patterns than pairs of them, so each is turned into odds once, and a pair multiplies two.

Logits and rates come in fours: learn, forget, guess and slip. The start of a sequence is treated as a wrong answer with
no guess, slip or forgetting, in which `initial` takes the place of learn.

`addends` is (rows, 4): each cell's logits, and then the slopes, in sets with a row for each covariate.
"""

import math
from typing import NamedTuple

import numpy as np

from knowtrace.models.hmm.kernel import total_and_slopes
from knowtrace.models.hmm.likelihood import LARGEST_LOGIT, answer_events, answer_matrix
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined, vectorised
from knowtrace.models.runtime.vectors import Quad, add_to, load, maximum, minimum, quad, repeated, store

_LEAST_ODDS = np.exp(-LARGEST_LOGIT)
_MOST_ODDS = np.exp(LARGEST_LOGIT)
_LARGEST_ADDEND = 2 * LARGEST_LOGIT
#: The series for exp, from its highest power down, is exact for a logit that has been halved so often.
_HALVINGS = 9
_SERIES = np.array([1 / math.factorial(power) for power in range(9, -1, -1)])
_TINY = 1e-300


class Parts(NamedTuple):
    """The cells and the patterns.

    Attributes:
        limits: (cells, 2, 4). The lowest and highest rates.
        covariates: (patterns, covariates).
        first_slope: For each pattern, where its set of slopes begins in `addends`.
    """

    limits: Floats
    covariates: Floats
    first_slope: Ints


class Pieces(NamedTuple):
    """The answers, in runs of sequences that are small enough for the processor's cache.

    Attributes:
        starts: (pieces + 1, 4). Where each piece begins in `symbols`, `pairs`, `roots` and the patterns.
        symbols: (symbols, 3). Each one's cell, its pattern within the piece, and 1 if it is a right answer.
        pairs, roots: The pieces' plans, end to end.
    """

    starts: Ints
    symbols: Ints
    pairs: Ints
    roots: Ints
    parts: Parts


@compiled
def rates_of_pairs(addends: Floats, parts: Parts, cells: Ints, patterns: Ints) -> Floats:
    """(pairs, 4): the rates of some cells, each with a pattern."""
    limits, covariates, first_slope = parts
    cell_odds = _cell_odds(addends, len(limits))
    pattern_odds = _pattern_odds(addends, first_slope, covariates)
    rates = np.empty((len(cells), 4))
    for pair, cell in enumerate(cells):
        shares = _shares(load(cell_odds, cell) * load(pattern_odds, patterns[pair]))
        store(rates, pair, _linked(shares, load(limits, 2 * cell), load(limits, 2 * cell + 1)))
    return rates


@compiled
def evaluate_addends(addends: Floats, pieces: Pieces, known: Floats) -> tuple[float, Floats]:
    """The log-likelihood and its gradient.

    Unless it is empty, `known` is filled with each symbol's expected number of answers from the known state.
    """
    limits = pieces.parts.limits
    cell_odds = _cell_odds(addends, len(limits))
    total = 0.0
    gradient = np.zeros(addends.shape)
    for piece in range(len(pieces.starts) - 1):
        first_symbol, first_pair, first_root, first_pattern = pieces.starts[piece]
        end_symbol, end_pair, end_root, end_pattern = pieces.starts[piece + 1]
        symbols = pieces.symbols[first_symbol:end_symbol]
        pairs = pieces.pairs[first_pair:end_pair]
        first_slope = pieces.parts.first_slope[first_pattern:end_pattern]
        covariates = pieces.parts.covariates[first_pattern:end_pattern]

        # From addends to the kernel's matrices.
        pattern_odds = _pattern_odds(addends, first_slope, covariates)
        shares = np.empty((len(symbols), 4))
        rates = np.empty((len(symbols), 4))
        nodes = np.empty((len(symbols) + len(pairs), 4))
        for symbol in range(len(symbols)):
            odds = load(cell_odds, symbols[symbol, 0]) * load(pattern_odds, symbols[symbol, 1])
            store(shares, symbol, _shares(odds))
        for symbol in range(len(symbols)):
            cell = symbols[symbol, 0]
            rate = _linked(load(shares, symbol), load(limits, 2 * cell), load(limits, 2 * cell + 1))
            store(rates, symbol, rate)
            store(nodes, symbol, answer_matrix(rate, symbols[symbol, 2] == 1))

        value, slopes = total_and_slopes(nodes, pairs, pieces.roots[first_root:end_root])
        total += value

        # And back.
        pattern_gradient = np.zeros(pattern_odds.shape)
        for symbol in range(len(symbols)):
            cell = symbols[symbol, 0]
            happened, did_not = answer_events(load(nodes, symbol) * load(slopes, symbol), symbols[symbol, 2] == 1)
            lower, upper = load(limits, 2 * cell), load(limits, 2 * cell + 1)
            by_logit = _logit_gradient(happened, did_not, load(rates, symbol), load(shares, symbol), lower, upper)
            add_to(gradient, cell, by_logit)
            add_to(pattern_gradient, symbols[symbol, 1], by_logit)
            if len(known):
                known[first_symbol + symbol] = happened[3] + did_not[3]
        for pattern in range(len(covariates)):
            by_logit = load(pattern_gradient, pattern)
            first = first_slope[pattern]
            for covariate in range(covariates.shape[1]):
                add_to(gradient, first + covariate, repeated(covariates[pattern, covariate]) * by_logit)
    return total, gradient


@compiled
def _cell_odds(addends: Floats, n_cells: int) -> Floats:
    odds = addends[:n_cells].copy()
    _to_odds_against(odds.reshape(-1))
    return odds


@compiled
def _pattern_odds(addends: Floats, first_slope: Ints, covariates: Floats) -> Floats:
    logits = np.empty((len(covariates), 4))
    for pattern in range(len(covariates)):
        total = repeated(0.0)
        for covariate in range(covariates.shape[1]):
            total = total + repeated(covariates[pattern, covariate]) * load(addends, first_slope[pattern] + covariate)
        store(logits, pattern, total)
    _to_odds_against(logits.reshape(-1))
    return logits


@vectorised
def _to_odds_against(logits: Floats) -> None:
    """`exp(-logits)` in place, to 13 digits. Unlike a call of `np.exp`, a series uses the processor's vector units."""
    for position in range(len(logits)):
        small = min(max(-logits[position], -_LARGEST_ADDEND), _LARGEST_ADDEND) / 2**_HALVINGS
        power = 0.0
        for term in range(len(_SERIES)):
            power = power * small + _SERIES[term]
        for _ in range(_HALVINGS):
            power *= power
        logits[position] = power


@inlined
def _shares(odds_against: Quad) -> Quad:
    return repeated(1.0) / (repeated(1.0) + minimum(maximum(odds_against, repeated(_LEAST_ODDS)), repeated(_MOST_ODDS)))


@inlined
def _linked(shares: Quad, lower: Quad, upper: Quad) -> Quad:
    """The rates that `link` gives."""
    slip = lower[3] + (upper[3] - lower[3]) * shares[3]
    upper = minimum(upper, quad(1.0, 1.0, 1 - slip, 1.0))
    return lower + maximum(upper - lower, repeated(0.0)) * shares


@inlined
def _logit_gradient(happened: Quad, did_not: Quad, rates: Quad, shares: Quad, lower: Quad, upper: Quad) -> Quad:
    complement = repeated(1.0) - rates
    by_rate = (happened * complement - did_not * rates) / maximum(rates * complement, repeated(_TINY))
    # Where guess's room ends at 1 - slip, slip moves guess too.
    if lower[2] < complement[3] < upper[2]:
        by_rate = by_rate - quad(0.0, 0.0, 0.0, by_rate[2] * shares[2])
    return by_rate * (rates - lower) * (repeated(1.0) - shares)
