"""Posterior forests in flat arrays, and their predictions."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numba import int64
from numpy import float32

from zoo.inference.bart.compiling import allocate_aligned, kernel, prefer_wide_vectors, subroutine
from zoo.inference.bart.cuts import bin_rows

MAX_DEPTH = 256
_ARRAYS = ("variable", "value", "start", "end", "cuts", "centre", "span")


class Chain(NamedTuple):
    """Concatenated forests. Each tree is in preorder."""

    variables: np.ndarray  # a split's variable, or -1 for a leaf
    values: np.ndarray  # a split's index into its variable's cuts, or a leaf's value
    sizes: np.ndarray  # nodes in each forest


class _Workspace(NamedTuple):
    """Scratch arrays of `_add_forests`. The first four are indexed by depth."""

    path: np.ndarray
    went_right: np.ndarray
    first_leaf: np.ndarray
    rules: np.ndarray
    mask: np.ndarray  # by row
    # Steps over all rows, and those at a variable's first cut, are summed before they are added.
    constant_steps: np.ndarray
    first_cut_steps: np.ndarray


def join(chunks: Sequence[Chain]) -> Chain:
    return Chain(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))


def to_text(by_name: Mapping[str, Chain]) -> str:
    """Serialise one draw's forests to a string that PyMC can store as a step statistic."""
    arrays = {
        name: [b64encode(array.tobytes()).decode() for array in forest[:2]]
        for name, forest in by_name.items()
    }
    return json.dumps(arrays)


def from_text(text: str) -> dict[str, Chain]:
    forests = {}
    for name, (variables, values) in json.loads(text).items():
        nodes = np.frombuffer(b64decode(variables), np.int16)
        forests[name] = Chain(
            nodes, np.frombuffer(b64decode(values), float32), np.array([len(nodes)])
        )
    return forests


def to_dataset(chains: Sequence[Chain], cuts: np.ndarray, centre: float, span: float) -> xr.Dataset:
    """A draw's regression function is ``centre + span * (the sum of its trees)``."""
    variables, values, sizes = join(chains)
    ends = np.cumsum(sizes).reshape(len(chains), -1)
    return xr.Dataset(
        {
            "variable": ("node", variables),
            "value": ("node", values),
            "start": (("chain", "draw"), ends - sizes.reshape(ends.shape)),
            "end": (("chain", "draw"), ends),
            "cuts": (("input", "cut"), cuts),
            "centre": centre,
            "span": span,
        },
        coords={"chain": np.arange(ends.shape[0]), "draw": np.arange(ends.shape[1])},
    )


def add_response_prefix(forests: xr.Dataset, name: str) -> xr.Dataset:
    """Prefix variables and dimensions with ``name``, so that several terms can share a dataset."""
    return forests.rename({key: f"{name}_{key}" for key in (*_ARRAYS, "node", "input", "cut")})


def select_response(dataset: xr.Dataset, name: str) -> xr.Dataset:
    return xr.Dataset({key: dataset[f"{name}_{key}"].variable for key in _ARRAYS})


def list_response_names(dataset: xr.Dataset) -> list[str]:
    return [str(key).removesuffix("_cuts") for key in dataset if str(key).endswith("_cuts")]


def average_forests(forests: xr.Dataset) -> xr.Dataset:
    """Return the mean over draws, as one forest that contains all their trees."""
    starts, ends = forests["start"].values.ravel(), forests["end"].values.ravel()
    nodes = np.concatenate(list(map(np.arange, starts, ends, strict=True)))
    chain = Chain(
        forests["variable"].values[nodes], forests["value"].values[nodes], np.array([len(nodes)])
    )
    span = forests["span"].item() / len(starts)
    return to_dataset([chain], forests["cuts"].values, forests["centre"].item(), span)


def create_predictor(
    forests: xr.Dataset, inputs: np.ndarray, levels: np.ndarray | None = None, origin: float = 0
) -> Callable[[slice], np.ndarray]:
    """Return a function from a slice of the draws (chain-major) to ``float32`` predictions.

    The predictions have shape (draw, level, row), with ``origin`` subtracted. The first input is
    set to each of the ascending ``levels``. If ``levels`` is None, the input is unchanged and the
    level axis has length 1.
    """
    cuts = forests["cuts"].values
    bins = allocate_aligned(*inputs.T.shape)
    bins[:] = bin_rows(cuts, inputs)
    level_bins = np.searchsorted(cuts[0], [0] if levels is None else levels).astype(float32)
    varied_variable = -1 if levels is None else 0
    variables, values = forests["variable"].values, forests["value"].values
    starts, ends = forests["start"].values.ravel(), forests["end"].values.ravel()
    # The compiled loop checks no bounds, and a forest may come from a file.
    if not 0 <= starts.min() <= ends.max() <= len(variables) == len(values):
        raise ValueError(
            f"The stored forests are damaged: start and end span nodes {starts.min()} to "
            f"{ends.max()}, but there are {len(variables)} variables and {len(values)} values."
        )
    span, shift = float32(forests["span"].item()), forests["centre"].item() - origin

    def predict(draws: slice) -> np.ndarray:
        out = allocate_aligned(len(starts[draws]), len(level_bins), len(inputs))
        out[:, 0] = shift
        workspace = _Workspace(
            path=np.empty(MAX_DEPTH, np.int64),
            went_right=np.empty(MAX_DEPTH, bool),
            first_leaf=np.empty(MAX_DEPTH, float32),
            rules=np.empty((MAX_DEPTH, 3), float32),
            mask=allocate_aligned(len(inputs)),
            constant_steps=np.zeros((len(out), len(level_bins) + 1)),
            first_cut_steps=np.zeros((len(out), len(bins))),
        )
        is_valid = _add_forests(
            *(variables, values, starts[draws].copy(), ends[draws].copy(), span),
            *(bins, varied_variable, level_bins, workspace, out),
        )
        if not is_valid:
            raise ValueError(
                f"The stored forests are damaged: a tree is deeper than {MAX_DEPTH}, or splits on "
                f"a variable beyond the {len(bins)} inputs."
            )
        return out

    return predict


@subroutine
def _add_where(
    out: np.ndarray,
    amount: float,
    bins: np.ndarray,
    rules: np.ndarray,
    count: int,
    mask: np.ndarray,
) -> None:
    """Add ``amount`` to rows that match the first ``count`` rules (variable, cut, goes right)."""
    prefer_wide_vectors()
    zero, one = float32(0), float32(1)
    x, cut = bins[int(rules[0, 0])], rules[0, 1]
    above, below = (amount, zero) if rules[0, 2] else (zero, amount)
    if count == 1:
        for row in range(len(out)):
            out[row] += above if x[row] > cut else below
        return
    for rule in range(1, count):
        y, other_cut, keep = bins[int(rules[rule, 0])], rules[rule, 1], rules[rule, 2]
        drop = one - keep
        if count == 2:
            for row in range(len(out)):
                out[row] += (above if x[row] > cut else below) * (
                    keep if y[row] > other_cut else drop
                )
            return
        if rule == 1:
            for row in range(len(out)):
                mask[row] = above if x[row] > cut else below
        for row in range(len(out)):
            mask[row] *= keep if y[row] > other_cut else drop
    for row in range(len(out)):
        out[row] += mask[row]


@kernel
def _add_forests(
    variables: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    span: float,
    bins: np.ndarray,
    varied_variable: int,
    level_bins: np.ndarray,
    workspace: _Workspace,
    out: np.ndarray,
) -> bool:
    """Add each tree to ``out`` as its first leaf plus a step over each split's right region.

    A region is a set of rows and a range of levels, so its step is added at the start of the range
    and subtracted at the end. One cumulative sum over the levels then evaluates the whole forest.
    Return whether every tree was valid.
    """
    prefer_wide_vectors()
    _, levels, rows = out.shape
    path, went_right, first_leaf = workspace.path, workspace.went_right, workspace.first_leaf
    rules, mask = workspace.rules, workspace.mask
    for draw in range(len(starts)):
        steps = out[draw]
        constant_steps, at_first_cut = (
            workspace.constant_steps[draw],
            workspace.first_cut_steps[draw],
        )
        depth = region = 0
        for node in range(starts[draw], ends[draw]):
            if variables[node] >= 0:
                if depth == MAX_DEPTH or variables[node] >= len(bins):
                    return False
                path[depth], went_right[depth] = node, False
                depth += 1
                continue
            leaf = values[node] * span
            amount = leaf - first_leaf[region - 1] if region else leaf
            for step in range(region, depth):
                first_leaf[step] = leaf
            low, high, count = 0, levels, int64(0)
            for step in range(region):
                cut = values[path[step]]
                if variables[path[step]] == varied_variable:
                    split_level = 0
                    while split_level < levels and level_bins[split_level] <= cut:
                        split_level += 1
                    if went_right[step] and split_level > low:
                        low = split_level
                    elif not went_right[step] and split_level < high:
                        high = split_level
                else:
                    rules[count, 0], rules[count, 1] = variables[path[step]], cut
                    rules[count, 2] = went_right[step]
                    count += 1
            if low < high and count == 0:
                constant_steps[low] += amount
                constant_steps[high] -= amount
            elif region == 1 and count == 1 and rules[0, 1] == 0:
                at_first_cut[int(rules[0, 0])] += amount
            elif low < high:
                _add_where(steps[low], amount, bins, rules, count, mask)
                if high < levels:
                    _add_where(steps[high], -amount, bins, rules, count, mask)
            while depth and went_right[depth - 1]:
                depth -= 1
            if depth:
                went_right[depth - 1] = True
            region = depth
        for variable in range(len(bins)):
            rules[0, 0], rules[0, 1], rules[0, 2] = variable, 0, 1
            _add_where(steps[0], float32(at_first_cut[variable]), bins, rules, int64(1), mask)
        for row in range(rows):
            mask[row] = 0
        previous = mask
        for level in range(levels):
            current, constant_step = steps[level], float32(constant_steps[level])
            for row in range(rows):
                current[row] += previous[row] + constant_step
            previous = current
    return True
