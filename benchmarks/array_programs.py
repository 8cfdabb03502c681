"""Array programs for fusion.py. Each is written once against a namespace `xp`, and once for numexpr."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Abramowitz and Stegun's formula 26.2.17 for the normal distribution function, because numexpr has no erf.
CDF_SCALE, CDF_COEFFICIENTS = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)


class Program(NamedTuple):
    function: Callable[..., Any]
    numexpr_function: Callable[..., Any]
    get_shape: Callable[[float], tuple[int, ...]]  # of the input, from a scale near 1


def evaluate(expression: str, **operands: Any) -> Any:
    """Run numexpr in float32. A literal with a decimal point would make it compute in float64."""
    import numexpr

    operands = {name: np.float32(value) if isinstance(value, float) else value for name, value in operands.items()}
    return numexpr.evaluate(expression, operands)


def diffuse_heat(xp: Any, grid: Any) -> Any:
    for _ in range(4):
        neighbors = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid = grid[1:-1, 1:-1] + 0.2 * (neighbors - 4 * grid[1:-1, 1:-1])
    return grid


def diffuse_heat_with_numexpr(grid: Any) -> Any:
    for _ in range(4):
        slices = {"n": grid[:-2, 1:-1], "s": grid[2:, 1:-1], "w": grid[1:-1, :-2], "e": grid[1:-1, 2:]}
        grid = evaluate("c + rate * (n + s + w + e - 4 * c)", c=grid[1:-1, 1:-1], rate=0.2, **slices)
    return grid


def compute_gravity(xp: Any, positions: Any) -> Any:
    offsets = positions[None] - positions[:, None]
    squared_distances = xp.sum(offsets * offsets, axis=-1, keepdims=True) + 0.01
    return xp.sum(offsets / (squared_distances * xp.sqrt(squared_distances)), axis=1)


def compute_gravity_with_numexpr(positions: Any) -> Any:
    columns = dict(zip("xyz", positions.T.copy(), strict=True))
    operands = columns | {name.upper(): column[:, None] for name, column in columns.items()}
    squared_distances = evaluate("(x - X)**2 + (y - Y)**2 + (z - Z)**2 + softening", softening=0.01, **operands)
    # NumPy's sum is much faster than numexpr's.
    terms = (evaluate(f"({name} - {name.upper()}) / (d * sqrt(d))", d=squared_distances, **operands) for name in "xyz")
    return np.stack([term.sum(1) for term in terms], 1)


def compute_normal_cdf(xp: Any, x: Any) -> Any:
    t, polynomial = 1 / (1 + CDF_SCALE * abs(x)), 0.0
    for coefficient in CDF_COEFFICIENTS:
        polynomial = (polynomial + coefficient) * t
    tail = 0.3989423 * xp.exp(-0.5 * x * x) * polynomial
    return xp.where(x > 0, 1 - tail, tail)


def price_options(xp: Any, inputs: Any) -> Any:
    spot, strike, years = abs(inputs) + 0.5
    deviation = 0.3 * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + 0.065 * years) / deviation
    return spot * compute_normal_cdf(xp, d1) - strike * xp.exp(-0.02 * years) * compute_normal_cdf(xp, d1 - deviation)


def price_options_with_numexpr(inputs: Any) -> Any:
    def compute_cdf(x: Any) -> Any:
        t = evaluate("1 / (1 + scale * abs(x))", x=x, scale=CDF_SCALE)
        coefficients = dict(zip("abcde", CDF_COEFFICIENTS, strict=True))
        polynomial = "((((a * t + b) * t + c) * t + d) * t + e) * t"
        tail = evaluate(f"k * exp(-x * x / 2) * {polynomial}", x=x, t=t, k=0.3989423, **coefficients)
        return evaluate("where(x > 0, 1 - tail, tail)", x=x, tail=tail)

    spot, strike, years = evaluate("abs(x) + half", x=inputs, half=0.5)
    operands = {"s": spot, "k": strike, "t": years, "v": 0.3, "drift": 0.065, "rate": 0.02}
    d1 = evaluate("(log(s / k) + drift * t) / (v * sqrt(t))", **operands)
    d2 = evaluate("d1 - v * sqrt(t)", d1=d1, **operands)
    return evaluate("s * n1 - k * exp(-rate * t) * n2", n1=compute_cdf(d1), n2=compute_cdf(d2), **operands)


def find_nearest_distances(xp: Any, points: Any) -> Any:
    """Return the haversine of the angle from each of the first half of the points to the nearest of the others."""
    (lat, other_lat), (lon, other_lon) = ((row[: len(row) // 2, None], row[len(row) // 2 :]) for row in points)
    haversines = (
        xp.sin((lat - other_lat) / 2) ** 2 + xp.cos(lat) * xp.cos(other_lat) * xp.sin((lon - other_lon) / 2) ** 2
    )
    return xp.amin(haversines, axis=1)


def find_nearest_distances_with_numexpr(points: Any) -> Any:
    (a, b), (c, d) = ((row[: len(row) // 2, None], row[len(row) // 2 :]) for row in points)
    operands = {"a": a, "b": b, "c": c, "d": d, "cos_a": np.cos(a), "cos_b": np.cos(b)}
    return evaluate("sin((a - b) / 2)**2 + cos_a * cos_b * sin((c - d) / 2)**2", **operands).min(1)


def iterate_map(xp: Any, state: Any) -> Any:
    """Apply six steps of a bounded Hénon map to each point."""
    x, y = state
    for _ in range(6):
        x, y = xp.clip(1 - 1.4 * x * x + y, -2, 2), 0.3 * x
    return x * x + y * y


def iterate_map_with_numexpr(state: Any) -> Any:
    x, y = state
    for _ in range(6):
        x, y = evaluate("1 - a * x * x + y", x=x, y=y, a=1.4), evaluate("b * x", x=x, b=0.3)
        x = evaluate("where(x < -2, -2, where(x > 2, 2, x))", x=x)
    return evaluate("x * x + y * y", x=x, y=y)


PROGRAMS = {
    "heat": Program(diffuse_heat, diffuse_heat_with_numexpr, lambda scale: (int(2500 * scale), int(2000 / scale))),
    "gravity": Program(compute_gravity, compute_gravity_with_numexpr, lambda scale: (int(1800 * scale), 3)),
    "options": Program(price_options, price_options_with_numexpr, lambda scale: (3, int(3e6 * scale))),
    "nearest": Program(
        find_nearest_distances, find_nearest_distances_with_numexpr, lambda scale: (2, int(5000 * scale))
    ),
    "Hénon map": Program(iterate_map, iterate_map_with_numexpr, lambda scale: (2, int(4e6 * scale))),
}
