"""The setting that forbids kernels whose result varies between runs. Only some GPU kernels are of that kind."""

import warnings

_DEBUG_MODES = ("default", "warn", "error")
_is_enabled = _warns_only = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """If `mode` is True, use deterministic kernels, and make an operation that has none raise, or only warn."""
    global _is_enabled, _warns_only
    if not isinstance(mode, bool):
        raise TypeError(f"mode must be a bool, but got {mode!r}")
    _is_enabled, _warns_only = mode, bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """Return the `mode` that was given to `use_deterministic_algorithms`."""
    return _is_enabled


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Return the `warn_only` that was given to `use_deterministic_algorithms`."""
    return _warns_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """Call `use_deterministic_algorithms` for "default", "warn" or "error", or for their indices."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"debug_mode must be one of {_DEBUG_MODES} or its index, but got {debug_mode!r}")
    use_deterministic_algorithms(debug_mode not in ("default", 0), warn_only=debug_mode in ("warn", 1))


def get_deterministic_debug_mode() -> int:
    """Return 0 if nondeterministic operations are allowed, 1 if they warn, and 2 if they raise."""
    return 2 - _warns_only if _is_enabled else 0


def report_nondeterminism(operation: str) -> None:
    """Raise or warn, if deterministic algorithms are required, that `operation` is about to run."""
    if _is_enabled:
        message = f"{operation} does not have a deterministic implementation, but use_deterministic_algorithms is set"
        if not _warns_only:
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
