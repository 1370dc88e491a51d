"""The adjacency recipe that the manual and the notebook show."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

ROOT = Path(__file__).parents[2]
CHAIN = pd.DataFrame({"area": list("ABCD"), "neighbour": list("BCDE"), "border_km": 1.0})


def read_manual_code():
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-model.md").read_text("utf-8"), re.S)


def read_notebook_code():
    cells = json.loads((ROOT / "notebooks/write-your-own-model.ipynb").read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def find_recipe(blocks):
    nodes = ast.parse("\n".join(blocks)).body
    (recipe,) = (node for node in nodes if getattr(node, "name", "") == "build_adjacency")
    return ast.unparse(recipe)


def build_adjacency(areas, neighbours):
    namespace = {"np": np, "connected_components": connected_components}
    exec(find_recipe(read_manual_code()), namespace)
    return namespace["build_adjacency"](pd.Index(list(areas)), neighbours)


def test_notebook_has_the_recipe_of_the_manual():
    assert find_recipe(read_notebook_code()) == find_recipe(read_manual_code())


def test_chain_links_only_consecutive_areas():
    np.testing.assert_array_equal(build_adjacency("ABCDE", CHAIN), np.eye(5, k=1) + np.eye(5, k=-1))


@pytest.mark.parametrize("absent", ["B", "E"])
def test_pair_with_an_absent_area_raises(absent):
    with pytest.raises(ValueError, match=f"no fitted row: .*'{absent}'"):
        build_adjacency("ABCDE".replace(absent, ""), CHAIN)


def test_disconnected_map_raises():
    with pytest.raises(ValueError, match="connected map"):
        build_adjacency("ACDE", CHAIN[2:])
