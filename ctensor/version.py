"""Version information, as in `torch.version`."""

cuda = "13.0"  # the oldest driver API that the `cuda` extra works with; see `cuda.is_available()`
hip = None
