"""The setting that lets `nn.TransformerEncoder` skip padding during inference."""

_is_fastpath_enabled = True


def get_fastpath_enabled() -> bool:
    """Return whether `nn.TransformerEncoder` may skip padding, which is the default."""
    return _is_fastpath_enabled


def set_fastpath_enabled(value: bool) -> None:
    """Allow or forbid `nn.TransformerEncoder` to skip padding."""
    global _is_fastpath_enabled
    _is_fastpath_enabled = value
