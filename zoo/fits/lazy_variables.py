"""Posterior variables that are computed from the stored draws on each access.

The daily effects and the trees' fitted values would need 100 times the memory and disk space of all
other variables. They are lazy arrays in the posterior, and `zoo.save` omits them.
"""

import json
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from zoo.fits.draws import get_draws
from zoo.fits.predictions import Predictions
from zoo.fits.record import get_cached_model
from zoo.fits.serialization.file_format import LAZY_VARIABLES_ATTRIBUTE
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.term import Trees
from zoo.inference.blas import limit_blas_threads


def register_lazy_variables(posterior: xr.Dataset, declaration: Declaration) -> xr.Dataset:
    """Return `posterior` with the names and coordinates of its lazy variables recorded."""
    dims = {}
    for response in declaration.responses.values():
        for term in (*response.daily_terms, *response.get_terms(Trees)):
            if term.name not in posterior:
                coords = declaration.get_variable_coords(term.name, 1)
                posterior, (dims[term.name],) = posterior.assign_coords(coords), coords
    return posterior.assign_attrs({LAZY_VARIABLES_ATTRIBUTE: json.dumps(dims)} if dims else {})


def add_lazy_variables(idata: xr.DataTree) -> xr.DataTree:
    """Return `idata` with a lazy array for each variable registered in its posterior."""
    if (
        "posterior" not in idata.children
        or LAZY_VARIABLES_ATTRIBUTE not in idata["posterior"].attrs
    ):
        return idata
    posterior, result = idata["posterior"].to_dataset(), idata.copy()
    # A response's daily effects are drawn jointly, so each is cached here until it is read.
    pending: dict[Any, np.ndarray] = {}
    for name, dim in json.loads(posterior.attrs[LAZY_VARIABLES_ATTRIBUTE]).items():
        dims = "chain", "draw", dim
        if name not in posterior and set(dims) <= set(posterior.dims):
            lazy = _LazyArray(idata, name, tuple(posterior.sizes[key] for key in dims), pending)
            posterior[name] = xr.Variable(dims, indexing.LazilyIndexedArray(lazy))
    result["posterior"] = posterior
    return result


class _LazyArray(BackendArray):
    def __init__(
        self, idata: xr.DataTree, name: str, shape: tuple[int, ...], pending: dict[Any, np.ndarray]
    ) -> None:
        self._idata, self._name, self._pending = idata, name, pending
        self.shape, self.dtype = shape, np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    @limit_blas_threads
    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        chains, draws = (
            np.arange(size)[indexer] for size, indexer in zip(self.shape[:2], key, strict=False)
        )
        shape = *chains.shape, *draws.shape, self.shape[2]
        if not (chains.size and draws.size):
            return np.empty(shape, self.dtype)[..., key[2]]
        selected_draws = get_draws(self._idata).isel(
            chain=np.atleast_1d(chains), draw=np.atleast_1d(draws)
        )
        response, term = next(
            (response, term)
            for response in get_cached_model(self._idata).declaration.responses.values()
            for term in response.terms
            if term.name == self._name
        )
        if isinstance(term, Trees):
            values = response.evaluate_term(term, Draws(selected_draws), response.training_rows)
        else:
            selection = chains.tobytes(), draws.tobytes()
            if (self._name, selection) not in self._pending:
                completed = Predictions(response, selected_draws).completed
                self._pending.clear()
                self._pending.update(
                    {(t.name, selection): completed[t.name] for t in response.daily_terms}
                )
            values = self._pending.pop((self._name, selection))
        return values.astype(self.dtype).reshape(shape)[..., key[2]]
