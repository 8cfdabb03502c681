"""The package name that dtypes, sizes and other constants print. Libraries parse it, so the `torch` alias sets it."""

name = "ctensor"


def is_torch_alias() -> bool:
    """Return whether ctensor runs as `torch`, where it follows those quirks that decide a PyTorch program's result."""
    return name == "torch"
