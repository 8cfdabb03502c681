"""The current thread's mode word, for Python code."""

from ctensor._thread_state cimport (
    MODE_FUSION, MODE_INFERENCE, MODE_SUSPEND_TORCH_FUNCTION, Mode, exchange_mode, get_modes,
)

FUSION, INFERENCE, SUSPEND_TORCH_FUNCTION = <int>MODE_FUSION, <int>MODE_INFERENCE, <int>MODE_SUSPEND_TORCH_FUNCTION


def is_mode_enabled(mode: int) -> bool:
    """Return whether `mode`, a constant of this module, is set in the current thread."""
    return get_modes(mode) != 0


def swap_mode(mode: int, enabled: bool) -> bool:
    """Set or clear `mode`, a constant of this module, in the current thread. Return whether it was set."""
    return exchange_mode(<Mode><int>mode, enabled)
