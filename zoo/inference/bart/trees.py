"""The compiled sampler: Metropolis moves on each tree, with its leaf values integrated out.

Covariates are binned to ``uint8``, and each tree keeps a ``uint8`` leaf label for every row. So
each pass over the rows is one branch-free masked loop, which LLVM turns into vector instructions.
"""

from typing import NamedTuple

import numpy as np
from numba import int64
from numpy import float32, uint8

from zoo.inference.bart.compiling import (
    allocate_aligned,
    kernel,
    prefer_wide_vectors,
    subroutine,
    vectorised,
)

LEAF, UNUSED = -1, -2
MAX_NODE_COUNT = 255
# Children occupy adjacent slots, so the right child is at ``left + 1``.
NODE = np.dtype(
    [
        ("value", "f4"),
        ("rows", "f4"),  # up to date only in a leaf
        ("variable", "i2"),
        ("cut", "u1"),
        ("left", "u1"),
        ("parent", "u1"),
        ("depth", "u1"),
    ],
    align=True,
)
# Probability of proposing a grow, and also of a prune. All other proposals change a rule.
GROW_PROBABILITY = 0.3
MAX_CUT_SHIFT = 6


class Problem(NamedTuple):
    bins: np.ndarray  # (variable, row); a row goes right if its bin exceeds the cut
    cuts: np.ndarray  # number of cuts per variable
    response: np.ndarray
    split_probability: np.ndarray  # by depth
    leaf_variance: float
    sorted_rows: np.ndarray  # row indices in order of their bin of input 0
    bin_ends: np.ndarray  # by bin of input 0: the end of its rows in ``sorted_rows``
    shifts_per_cut: float  # mean number of proposals per sweep for each cut on input 0


class State(NamedTuple):
    nodes: np.ndarray  # (tree, slot)
    slots: np.ndarray  # per tree: index of the last used slot, plus 1
    labels: np.ndarray  # (tree, row): the slot of the row's leaf
    residual: np.ndarray
    sums: np.ndarray  # by slot: the sum of a leaf's partial residuals, for the tree being updated


def create_stumps(trees: int, rows: int) -> State:
    nodes = np.zeros((trees, MAX_NODE_COUNT), NODE)
    nodes["variable"] = UNUSED
    nodes["variable"][:, 0] = LEAF
    nodes["rows"][:, 0] = rows
    labels, sums = np.zeros((trees, rows), uint8), np.zeros(MAX_NODE_COUNT)
    return State(nodes, np.ones(trees, int), labels, allocate_aligned(rows), sums)


@vectorised
def _sum_leaf(residual: np.ndarray, labels: np.ndarray, leaf: uint8) -> float32:
    prefer_wide_vectors()
    total = float32(0)
    for row in range(len(residual)):
        total += residual[row] if labels[row] == leaf else float32(0)
    return total


@vectorised
def _sum_right_of_cut(
    residual: np.ndarray,
    labels: np.ndarray,
    first_leaf: uint8,
    second_leaf: uint8,
    second_offset: float32,
    bins: np.ndarray,
    cut: uint8,
) -> tuple[float32, float32]:
    """Return the sum of the two leaves' residuals that are right of ``cut``, and their count.

    ``second_offset`` is added to each residual in ``second_leaf``.
    """
    prefer_wide_vectors()
    total = rows = second_rows = float32(0)
    for row in range(len(residual)):
        is_right, is_second = bins[row] > cut, labels[row] == second_leaf
        is_included = is_right & (is_second | (labels[row] == first_leaf))
        total += residual[row] if is_included else float32(0)
        rows += float32(1) if is_included else float32(0)
        second_rows += float32(1) if is_right & is_second else float32(0)
    return total + second_rows * second_offset, rows


@vectorised
def _add_to_leaf(residual: np.ndarray, labels: np.ndarray, leaf: uint8, amount: float32) -> None:
    prefer_wide_vectors()
    for row in range(len(residual)):
        residual[row] += amount if labels[row] == leaf else float32(0)


@subroutine
def get_cut_range(tree: np.ndarray, node: int, variable: int, cuts: np.ndarray) -> tuple[int, int]:
    """Return the range [low, high) of cut indices that the ancestors of ``node`` allow."""
    low, high = 0, cuts[variable]
    while node != 0:
        parent = tree[tree[node].parent]
        if parent.variable == variable:
            if node == parent.left and parent.cut < high:
                high = int64(parent.cut)
            elif node != parent.left and parent.cut >= low:
                low = parent.cut + 1
        node = int64(tree[node].parent)
    return low, high


@subroutine
def count_splittable_variables(tree: np.ndarray, node: int, cuts: np.ndarray) -> int:
    """Return the number of variables with an available cut at ``node``."""
    count = len(cuts)
    while node != 0:
        parent = int64(tree[node].parent)
        low, high = get_cut_range(tree, node, int64(tree[parent].variable), cuts)
        count -= low >= high
        node = parent
    return count


@subroutine
def _compute_rule_odds(
    problem: Problem, tree: np.ndarray, node: int, variable: int, cut: int
) -> float:
    """Return the prior probability of a rule with two leaves below it, over that of proposing it.

    The prior is uniform over the splittable variables, and then over their available cuts.
    The proposal is uniform over all variables.
    """
    variable_count = count_splittable_variables(tree, node, problem.cuts)
    odds = len(problem.cuts) / variable_count
    leaf_probability = 1 - problem.split_probability[tree[node].depth + 1]
    if variable_count > 1:
        return odds * leaf_probability * leaf_probability
    # A child with no available cut cannot split.
    low, high = get_cut_range(tree, node, variable, problem.cuts)
    odds *= leaf_probability if cut > low else 1.0
    return odds * (leaf_probability if cut + 1 < high else 1.0)


@subroutine
def _draw_index(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)


@subroutine
def _has_two_leaves(tree: np.ndarray, node: int) -> bool:
    """Whether a node's children are both leaves."""
    left = tree[node].left
    return tree[node].variable >= 0 and tree[left].variable == tree[left + 1].variable == LEAF


@subroutine
def _split_leaf(
    problem: Problem,
    state: State,
    tree_index: int,
    node: int,
    variable: int,
    cut: int,
    right_rows: float,
) -> int:
    """Split leaf ``node`` into two children with its value. Return the left child's slot."""
    tree, labels, bins = state.nodes[tree_index], state.labels[tree_index], problem.bins[variable]
    left = 1
    while tree[left].variable != UNUSED:
        left += 2
    if left >= state.slots[tree_index]:
        state.slots[tree_index] = left + 2
    for child in range(left, left + 2):
        tree[child].variable = LEAF
        tree[child].parent = node
        tree[child].depth = tree[node].depth + 1
        tree[child].value = tree[node].value
    tree[left].rows, tree[left + 1].rows = tree[node].rows - right_rows, right_rows
    tree[node].variable, tree[node].cut, tree[node].left = variable, cut, left
    old, low, high, threshold = uint8(node), uint8(left), uint8(left + 1), uint8(cut)
    for row in range(len(labels)):
        new = high if bins[row] > threshold else low
        labels[row] = new if labels[row] == old else labels[row]
    return left


@subroutine
def _merge_leaves(state: State, tree_index: int, node: int) -> None:
    """Replace ``node`` and its two leaf children by one leaf with the left child's value."""
    tree, labels = state.nodes[tree_index], state.labels[tree_index]
    left, right, new = uint8(tree[node].left), uint8(tree[node].left + 1), uint8(node)
    _add_to_leaf(state.residual, labels, right, tree[right].value - tree[left].value)
    for row in range(len(labels)):
        labels[row] = new if (labels[row] == left) | (labels[row] == right) else labels[row]
    tree[node].variable, tree[node].value = LEAF, tree[left].value
    tree[node].rows = tree[left].rows + tree[right].rows
    tree[left].variable = tree[right].variable = UNUSED
    while tree[state.slots[tree_index] - 1].variable == UNUSED:
        state.slots[tree_index] -= 1


@subroutine
def _compute_log_bayes_factor(
    problem: Problem, precision: float, total: float, rows: float, right: float, right_rows: float
) -> float:
    """Return the log ratio of the marginal likelihood of two leaves to that of their union."""
    ratio = precision * problem.leaf_variance
    left = total - right
    inflation = 1 + ratio * rows
    left_inflation = 1 + ratio * (rows - right_rows)
    right_inflation = 1 + ratio * right_rows
    fit = left**2 / left_inflation + right**2 / right_inflation - total**2 / inflation
    return 0.5 * (ratio * precision * fit + np.log(inflation / (left_inflation * right_inflation)))


@subroutine
def _propose_move(
    rng: np.random.Generator,
    problem: Problem,
    state: State,
    tree_index: int,
    precision: float,
    offset: float,
) -> None:
    """Propose one grow, prune or change, with the leaf values integrated out."""
    tree, labels, sums = state.nodes[tree_index], state.labels[tree_index], state.sums
    leaves = prunable_count = 0
    for slot in range(state.slots[tree_index]):
        leaves += tree[slot].variable == LEAF
        prunable_count += _has_two_leaves(tree, slot)
    uniform = rng.random()
    grow, prune = uniform < GROW_PROBABILITY, GROW_PROBABILITY <= uniform < 2 * GROW_PROBABILITY
    if (grow and 2 * leaves > MAX_NODE_COUNT) or (not grow and prunable_count == 0):
        return
    node, to_skip = int64(-1), _draw_index(rng, leaves if grow else prunable_count)
    while to_skip >= 0:
        node += 1
        to_skip -= tree[node].variable == LEAF if grow else _has_two_leaves(tree, node)
    current = tree[node]
    variable, cut = int64(current.variable), int64(current.cut)
    split_probability = problem.split_probability[current.depth]
    split_odds = split_probability / (1 - split_probability)

    # ``odds`` is the prior ratio times the proposal ratio.
    if grow:
        first_leaf = second_leaf = node
        total, rows, log_likelihood_ratio = sums[node], current.rows, 0.0
        loses_parent = node != 0 and _has_two_leaves(tree, int64(current.parent))
        odds = split_odds * leaves / (prunable_count + 1 - loses_parent)
    else:
        first_leaf, second_leaf = int64(current.left), current.left + 1
        total = sums[first_leaf] + sums[second_leaf]
        rows = tree[first_leaf].rows + tree[second_leaf].rows
        log_likelihood_ratio = -_compute_log_bayes_factor(
            problem, precision, total, rows, sums[second_leaf], tree[second_leaf].rows
        )
        odds = 1 / _compute_rule_odds(problem, tree, node, variable, cut)

    right, right_rows = 0.0, float32(0)
    if prune:
        odds *= prunable_count / (split_odds * (leaves - 1))
    else:
        # A shift of the cut is a symmetric proposal. A rule with no available cut is rejected.
        shifts_cut = uniform > 0.5 + GROW_PROBABILITY
        if not shifts_cut:
            variable = _draw_index(rng, len(problem.cuts))
        low, high = get_cut_range(tree, node, variable, problem.cuts)
        if shifts_cut:
            step = _draw_index(rng, int64(2 * MAX_CUT_SHIFT)) - MAX_CUT_SHIFT
            cut += step + (step >= 0)
        else:
            cut = low + _draw_index(rng, high - low)
        if not low <= cut < high:
            return
        right_residual, right_rows = _sum_right_of_cut(
            state.residual,
            labels,
            uint8(first_leaf),
            uint8(second_leaf),
            tree[second_leaf].value - tree[first_leaf].value,
            problem.bins[variable],
            uint8(cut),
        )
        right = right_residual + right_rows * (tree[first_leaf].value - offset)
        log_likelihood_ratio += _compute_log_bayes_factor(
            problem, precision, total, rows, right, right_rows
        )
        odds *= _compute_rule_odds(problem, tree, node, variable, cut)
    if not rng.random() < np.exp(log_likelihood_ratio) * odds:
        return

    if not grow:
        _merge_leaves(state, tree_index, node)
        sums[node] = total
    if not prune:
        left = _split_leaf(problem, state, tree_index, node, variable, cut, right_rows)
        sums[left], sums[left + 1] = total - right, right


@subroutine
def run_sweep(rng: np.random.Generator, problem: Problem, state: State, precision: float) -> None:
    """Update every tree once."""
    residual, sums = state.residual, state.sums
    # The true residual is ``residual - offset``, and sums to ``total``. Tracking both saves two
    # passes per tree: the last leaf's sum is ``total`` minus the other leaves' sums.
    offset = total = 0.0
    for row in range(len(residual)):
        total += residual[row]
    for tree_index in range(len(state.nodes)):
        tree, labels = state.nodes[tree_index], state.labels[tree_index]
        last, remaining_sum = state.slots[tree_index] - 1, total
        while tree[last].variable != LEAF:
            last -= 1
        for slot in range(last + 1):
            leaf = tree[slot]
            if leaf.variable == LEAF:
                leaf_sum = remaining_sum
                if slot < last:
                    leaf_sum = _sum_leaf(residual, labels, uint8(slot)) - leaf.rows * offset
                remaining_sum -= leaf_sum
                sums[slot] = leaf_sum + leaf.rows * leaf.value

        _propose_move(rng, problem, state, tree_index, precision, offset)

        total, shift, first = 0.0, 0.0, True
        for slot in range(state.slots[tree_index]):
            leaf = tree[slot]
            if leaf.variable == LEAF:
                variance = 1 / (leaf.rows * precision + 1 / problem.leaf_variance)
                mean = variance * precision * sums[slot]
                value = float32(mean + np.sqrt(variance) * rng.standard_normal())
                if first:
                    shift, first = value - leaf.value, False
                else:
                    _add_to_leaf(
                        residual, labels, uint8(slot), float32(shift - (value - leaf.value))
                    )
                leaf.value = value
                total += sums[slot] - leaf.rows * value
        offset += shift
    for row in range(len(residual)):
        residual[row] -= offset


@subroutine
def write_forest(state: State, variables: np.ndarray, values: np.ndarray, end: int) -> int:
    """Append every tree in preorder: a split's variable and cut, or LEAF and its value."""
    for tree_index in range(len(state.nodes)):
        tree, node = state.nodes[tree_index], 0
        while True:
            current = tree[node]
            variables[end] = current.variable
            values[end] = current.value if current.variable == LEAF else current.cut
            end += 1
            if current.variable != LEAF:
                node = int64(current.left)
                continue
            # Left children have odd slots.
            while node != 0 and node % 2 == 0:
                node = int64(tree[node].parent)
            if node == 0:
                break
            node += 1
    return end


@subroutine
def reset_residual(problem: Problem, state: State) -> None:
    """Recompute the residuals, so that float32 rounding does not accumulate across calls."""
    for row in range(len(problem.response)):
        state.residual[row] = problem.response[row]
    for tree_index in range(len(state.nodes)):
        for slot in range(state.slots[tree_index]):
            leaf = state.nodes[tree_index, slot]
            if leaf.variable == LEAF:
                _add_to_leaf(state.residual, state.labels[tree_index], uint8(slot), -leaf.value)


@kernel
def grow_from_prior(
    rng: np.random.Generator,
    problem: Problem,
    state: State,
    variables: np.ndarray,
    values: np.ndarray,
    fitted: np.ndarray,
) -> int:
    """Grow stumps into an exact prior draw, and add it to ``fitted``. Return the node count."""
    for tree_index in range(len(state.nodes)):
        tree, node = state.nodes[tree_index], int64(0)
        while node < state.slots[tree_index]:
            can_split = count_splittable_variables(tree, node, problem.cuts) > 0
            can_split &= state.slots[tree_index] < MAX_NODE_COUNT
            if can_split and rng.random() < problem.split_probability[tree[node].depth]:
                variable = low = high = int64(0)
                while low >= high:
                    variable = _draw_index(rng, len(problem.cuts))
                    low, high = get_cut_range(tree, node, variable, problem.cuts)
                cut = low + _draw_index(rng, high - low)
                labels, leaf, bins = state.labels[tree_index], uint8(node), problem.bins[variable]
                _, right_rows = _sum_right_of_cut(
                    state.residual, labels, leaf, leaf, float32(0), bins, uint8(cut)
                )
                _split_leaf(problem, state, tree_index, node, variable, cut, right_rows)
            else:
                tree[node].value = np.sqrt(problem.leaf_variance) * rng.standard_normal()
            node += 1
        for row in range(len(fitted)):
            fitted[row] += tree[state.labels[tree_index, row]].value
    return write_forest(state, variables, values, int64(0))
