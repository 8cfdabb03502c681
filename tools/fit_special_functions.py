"""Print the coefficients of the approximations in ctensor/_spec/special_math.h."""

import textwrap
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

NODE_COUNT = 60
ITERATION_COUNT = 4
GAMMA_EXPANSION_DEGREES = (12, 11, 9, 8, 6, 5, 3, 2)


def evaluate_scaled_erfc(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x) * (1 + x)


def evaluate_erfinv_ratio(w: Any) -> Any:
    """Return erfinv(y) / y, where w = -log(1 - y * y)."""
    y = mp.sqrt(-mp.expm1(-w))
    root = mp.findroot(lambda z: mp.log(mp.erfc(z) * (1 + y)) + w, mp.sqrt(w)) if w > 1 else mp.erfinv(y)
    return root / y if w else mp.sqrt(mp.pi) / 2


def evaluate_erfinv_tail_ratio(x: Any) -> Any:
    return evaluate_erfinv_ratio((x + 4) ** 2)


# For each dtype: the degree, and the upper end of the domain, which starts at 0.
APPROXIMATIONS = {
    evaluate_scaled_erfc: {"float32": (5, mp.inf), "float64": (11, mp.inf)},
    evaluate_erfinv_ratio: {"float32": (6, 16), "float64": (13, 16)},
    evaluate_erfinv_tail_ratio: {"float32": (3, 6.2), "float64": (11, 23.3)},
}


def fit_rational(function: Callable[[Any], Any], degree: int, end: Any) -> tuple[list[Any], list[Any], Any]:
    """Return the numerator, the denominator and the largest relative error, by iteratively reweighted least squares."""
    fractions = [(1 - mp.cospi((k + 0.5) / NODE_COUNT)) / 2 / (1 + 4 / mp.mpf(end)) for k in range(NODE_COUNT)]
    nodes = [4 * fraction / (1 - fraction) for fraction in fractions]
    constant = function(mp.mpf(0))
    values = [function(x) / constant for x in nodes]
    powers = [[x**k for k in range(1, degree + 1)] for x in nodes]
    weights = [1 / (value * (1 + x / 4) ** degree) for x, value in zip(nodes, values, strict=True)]
    for _ in range(ITERATION_COUNT):
        rows = list(zip(powers, values, weights, strict=True))
        matrix = mp.matrix([[w * p for p in row] + [-w * value * p for p in row] for row, value, w in rows])
        solution = list(mp.lu_solve(matrix, [w * (value - 1) for _, value, w in rows]))
        numerator, denominator = solution[:degree], solution[degree:]
        weights = [1 / (value * (1 + mp.fdot(denominator, row))) for row, value, _ in rows]
    error = max(abs((1 + mp.fdot(numerator, row)) * w - 1) for row, w in zip(powers, weights, strict=True))
    return [constant * value for value in (1, *numerator)], [1, *denominator], error


def expand_gamma_sample_derivative() -> list[list[Any]]:
    """Return the Taylor coefficients in u = log(x / a) of each h[k], where dx/da = x * sum(h[k] / a ** (k + 1)).

    The sum h satisfies dh/du = a * expm1(u) * h - u + digamma(a) - log(a). So h[0] = u / expm1(u), and h[k + 1] is
    the derivative of h[k], less its value at 0, divided by expm1(u).
    """
    rows = [[mp.bernoulli(j) / mp.factorial(j) for j in range(30)]]
    while len(rows) < len(GAMMA_EXPANSION_DEGREES):
        quotient = [j * coefficient for j, coefficient in enumerate(rows[-1])][2:]
        rows.append([mp.fdot(quotient[: j + 1], rows[0][j::-1]) for j in range(len(quotient))])
    return [row[: degree + 1] for row, degree in zip(rows, GAMMA_EXPANSION_DEGREES, strict=True)]


def print_coefficients() -> None:
    mp.mp.dps = 100
    for function, settings in APPROXIMATIONS.items():
        for dtype, (degree, end) in settings.items():
            *polynomials, error = fit_rational(function, degree, end)
            print(f"// {function.__name__}, {dtype}: relative error {float(error):.1e}")
            for coefficients in polynomials:
                print(textwrap.fill(", ".join(str(np.dtype(dtype).type(value)) for value in coefficients), 104))
    print("// expand_gamma_sample_derivative")
    for row in expand_gamma_sample_derivative():
        print(", ".join(f"{float(mp.chop(value)):.15g}" for value in row))


if __name__ == "__main__":
    print_coefficients()
