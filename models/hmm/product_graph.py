"""Which matrix products a set of sequences needs, with each distinct product listed once.

A sequence's likelihood is a product of small matrices, one for each of its *symbols*, such as a right answer. A *node*
is a symbol's matrix, or the product of two earlier nodes. The list of products is called the plan.
"""

from typing import NamedTuple

import numpy as np

from knowtrace.models.runtime.compilation import Ints, compiled, read_only

#: No row has a negative number.
_ABSENT = -1
#: Multiplying by this odd number mixes all the bits of a key into the highest ones.
_HASH_MULTIPLIER = 0x5851_F42D_4C95_7F2D


class Plan(NamedTuple):
    """Nodes are numbered with the symbols first, and then one for each row of `pairs`.

    Attributes:
        pairs: (products, 2). The left and right node of each product; both come before it.
        roots: (distinct sequences, 2). The node that is a whole sequence, and how many sequences equal it.
    """

    pairs: Ints
    roots: Ints


def make_plan(symbols: Ints, bounds: Ints, n_symbols: int) -> tuple[Plan, Ints]:
    """Plan the sequences `symbols[bounds[i]:bounds[i + 1]]`, and give each one's row in `roots`.

    Neighbours are paired, then neighbouring pairs, until each sequence is one node. Students repeat the
    same short patterns, so most pairs exist already.

    >>> make_plan(np.array([0, 1, 0, 1, 0, 1]), np.array([0, 4, 6]), 2)[0].pairs.tolist()
    [[0, 1], [2, 2]]
    """
    lengths = bounds[1:] - bounds[:-1]
    n_rounds = int(lengths.max() - 1).bit_length()
    pairs, final_nodes = _pair_up(symbols.astype(np.int32), bounds, lengths, n_rounds, n_symbols)
    roots, root_rows = _count_distinct(final_nodes, n_symbols + len(pairs))
    return Plan(read_only(pairs), read_only(roots)), root_rows


@compiled
def _pair_up(nodes: Ints, bounds: Ints, lengths: Ints, n_rounds: int, n_symbols: int) -> tuple[Ints, Ints]:
    """The distinct products, and the node that each sequence becomes. `nodes` and `lengths` are used up.

    Each round halves every sequence, and leaves it at the start of its own stretch of `nodes`.
    """
    pairs = np.empty((bounds[-1] - bounds[0], 2), np.int32)
    n_pairs = 0
    # An open-addressed hash table of rows in `pairs`, at most half full. numba's dict takes four times as long.
    table_bits = int(np.log2(len(pairs))) + 2
    table = np.full(1 << table_bits, _ABSENT, np.int32)
    slot_mask = len(table) - 1
    # Round by round, so that neighbouring products are independent and the processor can overlap them.
    for _ in range(n_rounds):
        for sequence in range(len(lengths)):
            start = bounds[sequence]
            length = lengths[sequence]
            for k in range(length // 2):
                left = nodes[start + 2 * k]
                right = nodes[start + 2 * k + 1]
                key = (left << 32) + right
                slot = ((key * _HASH_MULTIPLIER) >> (64 - table_bits)) & slot_mask
                while table[slot] >= 0 and (pairs[table[slot], 0] != left or pairs[table[slot], 1] != right):
                    slot = (slot + 1) & slot_mask
                if table[slot] < 0:
                    table[slot] = n_pairs
                    pairs[n_pairs, 0] = left
                    pairs[n_pairs, 1] = right
                    n_pairs += 1
                nodes[start + k] = n_symbols + table[slot]
            if length % 2:
                # The last node has no partner, and waits for the next round.
                nodes[start + length // 2] = nodes[start + length - 1]
            lengths[sequence] = (length + 1) // 2
    return pairs[:n_pairs].copy(), nodes[bounds[:-1]]


@compiled
def _count_distinct(final_nodes: Ints, n_nodes: int) -> tuple[Ints, Ints]:
    """A plan's `roots`, in order of first appearance, and each sequence's row there."""
    roots = np.zeros((len(final_nodes), 2), np.int32)
    n_roots = 0
    row_of_node = np.full(n_nodes, _ABSENT, np.int32)
    row_of_sequence = np.empty(len(final_nodes), np.int32)
    for sequence in range(len(final_nodes)):
        node = final_nodes[sequence]
        if row_of_node[node] < 0:
            row_of_node[node] = n_roots
            roots[n_roots, 0] = node
            n_roots += 1
        row = row_of_node[node]
        row_of_sequence[sequence] = row
        roots[row, 1] += 1
    return roots[:n_roots].copy(), row_of_sequence
