"""Metropolis moves of the cuts on the first input, at any depth, with the leaf values fixed.

Mediation contrasts levels of that input, so its effects mix only as fast as these cuts move. A
sweep seldom shifts a cut, and never one with a split below it. A move here reads only the rows
between the two cuts, so it costs much less than a pass over the rows.
"""

import numpy as np
from numba import int64

from zoo.inference.bart import trees
from zoo.inference.bart.compiling import subroutine
from zoo.inference.bart.trees import LEAF, UNUSED, Problem, State

MAX_SHIFT, MAX_SHIFTS_PER_CUT = 3, 2.0
# With this many inputs times cuts on input 0, one proposal per cut adds about 15% to a sweep.
CUT_COUNT_PER_SHIFT = 400
# Larger trees are skipped, because each proposal evaluates the prior of the whole tree.
MAX_SLOT_COUNT = 31


def choose_shift_rate(cut_counts: np.ndarray) -> float:
    """Return ``shifts_per_cut``. Few inputs mean many such cuts, and few bins mean many rows."""
    if cut_counts[0] == 1:
        return 0.0
    return float(min(MAX_SHIFTS_PER_CUT, len(cut_counts) * cut_counts[0] / CUT_COUNT_PER_SHIFT))


@subroutine
def _compute_cut_prior(problem: Problem, tree: np.ndarray, slot_count: int) -> float:
    """Return the product of the factors of a tree's prior that depend on its cuts on input 0."""
    product = 1.0
    for slot in range(slot_count):
        node = tree[slot]
        if node.variable == UNUSED:
            continue
        low, high = trees.get_cut_range(tree, slot, int64(0), problem.cuts)
        if node.variable == 0:
            if not low <= node.cut < high:
                return 0.0
            product /= high - low
        elif low >= high:
            # Input 0 is exhausted here, so the node has one variable less to choose from.
            count = trees.count_splittable_variables(tree, slot, problem.cuts)
            if node.variable != LEAF:
                product *= (count + 1) / count
            elif count == 0:
                product /= 1 - problem.split_probability[node.depth]
    return product


@subroutine
def _find_leaf(tree: np.ndarray, bins: np.ndarray, row: int) -> int:
    node = int64(0)
    while tree[node].variable != LEAF:
        node = tree[node].left + int64(bins[tree[node].variable, row] > tree[node].cut)
    return node


@subroutine
def _propose_shift(
    rng: np.random.Generator,
    problem: Problem,
    state: State,
    tree_index: int,
    node: int,
    precision: float,
) -> None:
    tree, labels, residual = state.nodes[tree_index], state.labels[tree_index], state.residual
    old_cut = int64(tree[node].cut)
    step = int(rng.random() * 2 * MAX_SHIFT) - MAX_SHIFT
    new_cut = old_cut + step + (step >= 0)
    if not 0 <= new_cut < problem.cuts[0]:
        return
    old_prior = _compute_cut_prior(problem, tree, state.slots[tree_index])
    tree[node].cut = new_cut
    new_prior = _compute_cut_prior(problem, tree, state.slots[tree_index])

    low, high = (old_cut, new_cut) if step >= 0 else (new_cut, old_cut)
    rows = problem.sorted_rows[problem.bin_ends[low] : problem.bin_ends[high]]
    log_likelihood_ratio = 0.0
    for index in range(len(rows)):
        row = rows[index]
        change = tree[_find_leaf(tree, problem.bins, row)].value - tree[labels[row]].value
        log_likelihood_ratio += precision * change * (residual[row] - change / 2)
    if not rng.random() * old_prior < np.exp(log_likelihood_ratio) * new_prior:
        tree[node].cut = old_cut
        return

    for index in range(len(rows)):
        row = rows[index]
        old_leaf, new_leaf = labels[row], _find_leaf(tree, problem.bins, row)
        residual[row] -= tree[new_leaf].value - tree[old_leaf].value
        labels[row] = new_leaf
        tree[old_leaf].rows -= 1
        tree[new_leaf].rows += 1


@subroutine
def shift_cuts(rng: np.random.Generator, problem: Problem, state: State, precision: float) -> None:
    """Propose shifts of every cut on input 0. No move changes which nodes those are."""
    for tree_index in range(len(state.nodes)):
        if state.slots[tree_index] > MAX_SLOT_COUNT:
            continue
        for node in range(state.slots[tree_index]):
            if state.nodes[tree_index, node].variable == 0:
                for _ in range(int(problem.shifts_per_cut + rng.random())):
                    _propose_shift(rng, problem, state, tree_index, node, precision)
