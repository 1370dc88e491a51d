"""The graph of neighbouring areas, from a table of pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.design import columns

MAX_AREA_COUNT, MAX_PAIR_COUNT = 5_000, 100_000


@dataclass(frozen=True, eq=False)
class AreaGraph:
    """The sorted ``areas`` of the data and the adjacency table, and ``pairs`` of their indices."""

    areas: pd.Index
    pairs: np.ndarray

    @property
    def islands(self) -> list[str]:
        return self.areas.delete(np.unique(self.pairs)).tolist()


def parse_adjacency(adjacency: Any) -> pd.DataFrame:
    """Return the distinct pairs as sorted text. An area listed alone is paired with itself."""
    if len(getattr(adjacency, "columns", ())) != 2:
        shape = getattr(adjacency, "shape", None)
        raise ValueError(
            "adjacency must be a table with two columns of areas and a row for each pair of "
            "neighbours, as data_loaders.find_adjacency returns; got "
            + (f"shape {shape}." if shape else f"a {type(adjacency).__name__}.")
        )
    table = columns.as_frame(adjacency).reset_index(drop=True)
    if len(table) > 2 * MAX_PAIR_COUNT:
        raise _create_pair_count_error(len(table))
    first, second = (columns.parse_labels(table.iloc[:, i].dropna()) for i in range(2))
    first, second = first[first != ""], second[second != ""]
    pairs = np.column_stack([first.combine_first(second), second.combine_first(first)])
    pairs = np.unique(np.sort(pairs.astype(str), axis=1), axis=0)
    if len(pairs) > MAX_PAIR_COUNT:
        raise _create_pair_count_error(len(pairs))
    _check_area_count(len(np.unique(pairs)))
    return pd.DataFrame(pairs, columns=["area", "neighbor"], dtype=str)


def build_area_graph(adjacency: pd.DataFrame | None, labels: pd.Index, term: str) -> AreaGraph:
    """Return the graph for `term`, whose data have the distinct areas `labels`.

    An area that is only in the data is an island, and one that is only in `adjacency` has no rows.
    If there are both kinds, a name is probably spelt in two ways.
    """
    if adjacency is None:
        raise ValueError(
            f"{term} requires the model's argument adjacency=, a table of pairs of neighbouring "
            "areas. data_loaders.find_adjacency makes one from outlines."
        )
    names = parse_adjacency(adjacency).to_numpy()
    listed = pd.Index(np.unique(names), dtype=str)
    unlisted, unused = labels.difference(listed), listed.difference(labels)
    if len(unlisted) and len(unused):
        raise ValueError(
            f"For {term}, only the data have the areas {format_values(unlisted, 5)}, and only "
            f"adjacency has {format_values(unused, 5)}. Spell each area in one way. If an area is "
            "an island, give it a row of adjacency with no neighbour."
        )
    areas = listed.union(labels).sort_values()
    _check_area_count(len(areas))
    pairs = areas.get_indexer(names.ravel()).reshape(-1, 2)
    if not len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        raise ValueError(f"{term} requires at least one pair of neighbours in adjacency.")
    return AreaGraph(areas, pairs)


def _check_area_count(count: int) -> None:
    if count > MAX_AREA_COUNT:
        raise ValueError(
            f"A spatial effect takes at most {MAX_AREA_COUNT:,} areas; got {count:,}. Fit regions "
            "separately, and use zoo.pool."
        )


def _create_pair_count_error(count: int) -> ValueError:
    return ValueError(
        f"adjacency may have at most {MAX_PAIR_COUNT:,} pairs; got {count:,}. List only the areas "
        "that share a border."
    )
