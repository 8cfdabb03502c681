"""A line search for the strong Wolfe conditions, after Nocedal and Wright, Numerical Optimization, section 3.5."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ctensor._core import Tensor

_DECREASE_FACTOR, _CURVATURE_FACTOR = 1e-4, 0.9
_MIN_DISPLACEMENT = 1e-9


class Trial(NamedTuple):
    """The objective at one step size along the search direction."""

    step_size: float
    loss: float
    grad: Tensor
    slope: float


def _minimize_cubic(first: Trial, second: Trial, low: float, high: float) -> float:
    """Return the minimizer of the cubic through both trials, clamped to [low, high], or else the midpoint."""
    left, right = (first, second) if first.step_size <= second.step_size else (second, first)
    if width := right.step_size - left.step_size:
        excess = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        if (discriminant := excess * excess - left.slope * right.slope) >= 0:
            root = math.sqrt(discriminant)
            denominator = right.slope - left.slope + 2 * root
            fraction = (right.slope + root - excess) / denominator if denominator else -math.inf
            if not math.isnan(fraction):
                return min(max(right.step_size - width * fraction, low), high)
    return (low + high) / 2


def search_strong_wolfe(
    evaluate_trial: Callable[[float], Trial],
    origin: Trial,
    step_size: float,
    direction_norm: float,
    max_iterations: int,
) -> tuple[Trial, int]:
    """Return the best trial and the number of evaluations. `origin` has step size 0, and a negative slope."""

    def has_insufficient_decrease(trial: Trial) -> bool:
        return trial.loss > origin.loss + _DECREASE_FACTOR * trial.step_size * origin.slope

    def has_small_slope(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE_FACTOR * origin.slope

    # Extrapolate until an acceptable step size lies between `previous` and `trial`.
    previous, trial, iteration = origin, evaluate_trial(step_size), 0
    while iteration < max_iterations:
        if has_insufficient_decrease(trial) or (iteration > 1 and trial.loss >= previous.loss):
            break
        if has_small_slope(trial):
            return trial, iteration + 1
        if trial.slope >= 0:
            break
        min_step_size = trial.step_size + 0.01 * (trial.step_size - previous.step_size)
        previous, trial = trial, evaluate_trial(_minimize_cubic(previous, trial, min_step_size, 10 * trial.step_size))
        iteration += 1
    else:
        previous = origin

    # Narrow that interval. A step near one of its ends is tolerated once, and otherwise moved inward.
    best, other = (previous, trial) if previous.loss <= trial.loss else (trial, previous)
    was_near_end = False
    while iteration < max_iterations:
        low, high = sorted((best.step_size, other.step_size))
        if (high - low) * direction_norm < _MIN_DISPLACEMENT:
            break
        step_size, margin = _minimize_cubic(best, other, low, high), 0.1 * (high - low)
        inner_step_size = min(max(step_size, low + margin), high - margin)
        was_near_end = step_size != inner_step_size and not was_near_end and low < step_size < high
        trial = evaluate_trial(step_size if was_near_end else inner_step_size)
        iteration += 1
        if has_insufficient_decrease(trial) or trial.loss >= best.loss:
            best, other = (best, trial) if best.loss <= trial.loss else (trial, best)
        elif has_small_slope(trial):
            return trial, iteration + 1
        else:
            best, other = trial, best if trial.slope * (other.step_size - best.step_size) >= 0 else other
    return best, iteration + 1
