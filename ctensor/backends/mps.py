"""Apple's GPUs, which are not supported."""


def is_available() -> bool:
    """Return False, since MPS is not supported."""
    return False


def is_built() -> bool:
    """Return False, since MPS is not supported."""
    return False
