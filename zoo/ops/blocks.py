"""Multiply each day's readings and areas by a square matrix specific to its reporting sites."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from zoo.ops.base import operator, unsigned


@operator(1, 2)
def multiply_blocks(
    readings: np.ndarray,
    areas: np.ndarray,
    blocks: np.ndarray,
    block_starts: np.ndarray,
    reading_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each day's (readings, areas) vector by its block. Return the two parts.

    Args:
        readings: One value per reading, sorted by day.
        areas: Shape (day, area).
        blocks: The flattened blocks. The area-by-area submatrix is lower triangular.
        block_starts: Start index of each day's block.
        reading_starts: Start index of each day's readings, then the end index of the last day's.
    """
    new_readings, new_areas = np.empty(len(readings)), np.empty(areas.shape)
    blocks, area_count = np.ascontiguousarray(blocks), areas.shape[1]
    x = np.empty(np.diff(reading_starts).max() + area_count)
    for day in range(len(areas)):
        first, reading_count = reading_starts[day], reading_starts[day + 1] - reading_starts[day]
        for row in range(reading_count):
            x[row] = readings[first + row]
        for row in range(area_count):
            x[reading_count + row] = areas[day, row]
        for row in range(reading_count + area_count):
            start, total = unsigned(block_starts[day] + row * (reading_count + area_count)), 0.0
            for column in range(
                unsigned(reading_count + area_count if row < reading_count else row + 1)
            ):
                total += blocks[start + column] * x[column]
            if row < reading_count:
                new_readings[first + row] = total
            else:
                new_areas[day, row - reading_count] = total
    return new_readings, new_areas


@operator(1, 2)
def _multiply_blocks_transposed(
    readings: np.ndarray,
    areas: np.ndarray,
    blocks: np.ndarray,
    block_starts: np.ndarray,
    reading_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    new_readings, new_areas = np.empty(len(readings)), np.empty(areas.shape)
    blocks, area_count = np.ascontiguousarray(blocks), areas.shape[1]
    total = np.empty(np.diff(reading_starts).max() + area_count)
    for day in range(len(areas)):
        first, reading_count = reading_starts[day], reading_starts[day + 1] - reading_starts[day]
        total[:] = 0
        for row in range(reading_count + area_count):
            start = unsigned(block_starts[day] + row * (reading_count + area_count))
            weight = (
                readings[first + row] if row < reading_count else areas[day, row - reading_count]
            )
            for column in range(
                unsigned(reading_count + area_count if row < reading_count else row + 1)
            ):
                total[column] += blocks[start + column] * weight
        for row in range(reading_count):
            new_readings[first + row] = total[row]
        for row in range(area_count):
            new_areas[day, row] = total[reading_count + row]
    return new_readings, new_areas


@multiply_blocks.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    filled = [pt.zeros_like(outputs[i]) if cotangents[i] is None else cotangents[i] for i in (0, 1)]
    return list(_multiply_blocks_transposed(*filled, *inputs[2:]))
