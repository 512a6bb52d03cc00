"""The marginal likelihood of two-state hidden Markov chains, and its gradient.

A sequence of symbols has likelihood `[1, 0] @ matrix[s1] @ ... @ matrix[sT] @ [1, 1]`. The kernel knows
nothing of what a symbol means. `nodes` has a row for each node of a plan: a 2x2 matrix, as entries 00, 01, 10 and 11.
The caller fills in the symbols' rows, and the kernel those of the products.

Without forgetting, the entries of one long product can differ by thousands of orders of magnitude, and the
smallest can decide the result. One scale per matrix would lose it, so the rare products that could underflow
are kept as logarithms, entry by entry. They have loops of their own: a call in the plain loops triples their
time. Unsigned indices spare numba's test for negative ones.
"""

import numpy as np

from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined
from knowtrace.models.runtime.vectors import Quad, add_to, any_between, load, quad, repeated, store

# A node's form. SMALL nodes hold plain numbers, but ones too small to multiply again.
_PLAIN, _SMALL, _LOG = 0, 1, 2
_SMALLEST_FACTOR = 1e-140


@compiled
def root_log_likelihoods(nodes: Floats, pairs: Ints, roots: Ints) -> Floats:
    """The log-likelihood of each distinct sequence of a plan."""
    form, _ = _multiply(nodes, pairs)
    result = np.empty(len(roots))
    for root in range(len(roots)):
        node = roots[root, 0]
        result[root] = _log_sum(nodes[node, 0], nodes[node, 1], form[node])
    return result


@compiled
def total_log_likelihood(nodes: Floats, pairs: Ints, roots: Ints) -> float:
    form, _ = _multiply(nodes, pairs)
    return _total(nodes, form, roots)


@compiled
def total_and_slopes(nodes: Floats, pairs: Ints, roots: Ints) -> tuple[float, Floats]:
    """The total log-likelihood, and its derivative with respect to each node's stored numbers.

    A symbol's entry times its slope is how often that entry is expected to be used, given the data.
    """
    form, has_small = _multiply(nodes, pairs)
    slopes = np.zeros(nodes.shape)
    for root in range(len(roots)):
        node = np.uint32(roots[root, 0])
        weight = roots[root, 1]
        unknown, known = nodes[node, 0], nodes[node, 1]
        if form[node] == _LOG:
            slopes[node, 0] = weight / (1 + np.exp(known - unknown))
            slopes[node, 1] = weight / (1 + np.exp(unknown - known))
        else:
            slopes[node, 0] = slopes[node, 1] = weight / (unknown + known)

    if has_small:
        _pull_back_logs(nodes, form, slopes, pairs)
    n_symbols = len(nodes) - len(pairs)
    for step in range(len(pairs)):
        pair = np.uint32(len(pairs) - 1 - step)
        if has_small and form[n_symbols + pair] == _LOG:
            continue
        left, right = pairs[pair, 0], pairs[pair, 1]
        slope = load(slopes, n_symbols + pair)
        by_left = _times_transposed(slope, load(nodes, right))
        by_right = _transposed_times(load(nodes, left), slope)
        add_to(slopes, left, by_left)
        add_to(slopes, right, by_right)
    return _total(nodes, form, roots), slopes


@compiled
def _total(nodes: Floats, form: Ints, roots: Ints) -> float:
    total = 0.0
    pending = 1.0
    for root in range(len(roots)):
        node = np.uint32(roots[root, 0])
        weight = roots[root, 1]
        if form[node] == _PLAIN and weight == 1:
            # Most sequences occur once. They share a logarithm, which costs more than a matrix product.
            pending *= nodes[node, 0] + nodes[node, 1]
            if pending < _SMALLEST_FACTOR:
                total += np.log(pending)
                pending = 1.0
        else:
            total += weight * _log_sum(nodes[node, 0], nodes[node, 1], form[node])
    return float(total + np.log(pending))


@compiled
def _multiply(nodes: Floats, pairs: Ints) -> tuple[Ints, bool]:
    """Fill in the products. Returns every node's form, and whether any is not plain."""
    n_symbols = len(nodes) - len(pairs)
    form = np.zeros(len(nodes), np.int8)
    has_small = False
    for symbol in range(n_symbols):
        if _is_small(load(nodes, symbol)):
            form[symbol] = _SMALL
            has_small = True
    for pair in range(len(pairs)):
        left, right = np.uint32(pairs[pair, 0]), np.uint32(pairs[pair, 1])
        if has_small and form[left] | form[right]:
            form[n_symbols + pair] = _LOG
            continue
        product = _product(load(nodes, left), load(nodes, right))
        store(nodes, n_symbols + pair, product)
        if _is_small(product):
            form[n_symbols + pair] = _SMALL
            has_small = True
    if has_small:
        _multiply_logs(nodes, form, pairs)
    return form, has_small


@inlined
def _product(a: Quad, b: Quad) -> Quad:
    """`a @ b`. The terms are grouped so that few entries change places, which is the slow part."""
    return a * quad(b[0], b[3], b[0], b[3]) + quad(a[1], a[0], a[3], a[2]) * quad(b[2], b[1], b[2], b[1])


@inlined
def _times_transposed(a: Quad, b: Quad) -> Quad:
    """`a @ b.T`."""
    return _product(a, quad(b[0], b[2], b[1], b[3]))


@inlined
def _transposed_times(a: Quad, b: Quad) -> Quad:
    """`a.T @ b`."""
    return quad(a[0], a[0], a[3], a[3]) * b + quad(a[2], a[2], a[1], a[1]) * quad(b[2], b[3], b[0], b[1])


@inlined
def _is_small(matrix: Quad) -> bool:
    return bool(any_between(repeated(0.0), matrix, repeated(_SMALLEST_FACTOR)))


@compiled
def _log_sum(first: float, second: float, form: int) -> float:
    return float(np.logaddexp(first, second) if form == _LOG else np.log(first + second))


@compiled
def _logs(nodes: Floats, form: Ints, node: int) -> tuple[float, float, float, float]:
    v0, v1, v2, v3 = nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3]
    return (v0, v1, v2, v3) if form[node] == _LOG else (np.log(v0), np.log(v1), np.log(v2), np.log(v3))


@compiled
def _multiply_logs(nodes: Floats, form: Ints, pairs: Ints) -> None:
    for p in range(len(pairs)):
        node = len(nodes) - len(pairs) + p
        if form[node] == _LOG:
            left, right = _logs(nodes, form, pairs[p, 0]), _logs(nodes, form, pairs[p, 1])
            for i in range(2):
                for j in range(2):
                    nodes[node, 2 * i + j] = np.logaddexp(left[2 * i] + right[j], left[2 * i + 1] + right[2 + j])


@compiled
def _pull_back_logs(nodes: Floats, form: Ints, slopes: Floats, pairs: Ints) -> None:
    for p in range(len(pairs) - 1, -1, -1):
        node, a, b = len(nodes) - len(pairs) + p, pairs[p, 0], pairs[p, 1]
        if form[node] != _LOG:
            continue
        left, right = _logs(nodes, form, a), _logs(nodes, form, b)
        for route in range(8):
            i, k, j = route >> 2, (route >> 1) & 1, route & 1
            path = left[2 * i + k] + right[2 * k + j]
            if path > -np.inf:
                flow = slopes[node, 2 * i + j] * np.exp(path - nodes[node, 2 * i + j])
                slopes[a, 2 * i + k] += flow if form[a] == _LOG else flow / nodes[a, 2 * i + k]
                slopes[b, 2 * k + j] += flow if form[b] == _LOG else flow / nodes[b, 2 * k + j]
