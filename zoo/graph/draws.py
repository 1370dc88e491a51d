"""Draws as NumPy arrays, with the chains concatenated."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr


def flatten_draws(draws: xr.Dataset, name: str) -> np.ndarray:
    """Return a variable's draws with the chains concatenated. A fixed variable is repeated."""
    array = draws[name]
    if "draw" not in array.dims:
        array = array.expand_dims(chain=draws.sizes["chain"], draw=draws.sizes["draw"])
    values = array.transpose("chain", "draw", ...).values
    return values.reshape(-1, *values.shape[2:])


def iterate_draws(draws: xr.Dataset) -> Iterator[xr.Dataset]:
    for chain, draw in np.ndindex(draws.sizes["chain"], draws.sizes["draw"]):
        yield draws.isel(chain=[chain], draw=[draw])


class Draws(Mapping[str, np.ndarray]):
    """A dataset's variables, flattened by `flatten_draws`, and any that are added or replaced.

    With ``part``, it holds only that slice of the draws.
    """

    def __init__(self, dataset: xr.Dataset, part: slice = slice(None)) -> None:
        self.dataset, self.part = dataset, part
        self._indices = range(dataset.sizes["chain"] * dataset.sizes["draw"])[part]
        self.count = len(self._indices)
        self._flattened: dict[str, np.ndarray] = {}
        self._added: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._added:
            return self._added[name]
        if name not in self._flattened:
            self._flattened[name] = flatten_draws(self.dataset, name)
        return self._flattened[name][self.part]

    def __contains__(self, name: object) -> bool:
        return name in self._added or name in self.dataset.data_vars

    def __iter__(self) -> Iterator[str]:
        return iter({*map(str, self.dataset.data_vars), *self._added})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def update(self, values: Mapping[str, np.ndarray]) -> None:
        self._added.update(values)

    def take(self, part: slice) -> Draws:
        """Return a view of a slice of the draws."""
        indices = self._indices[part]
        sliced = Draws(self.dataset, slice(indices.start, indices.stop, indices.step))
        sliced._flattened = self._flattened
        sliced.update({name: values[part] for name, values in self._added.items()})
        return sliced
