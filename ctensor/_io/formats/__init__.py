"""The file formats of `save` and `load`."""
