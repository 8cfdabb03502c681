"""The constants that name layouts and memory formats."""

from ctensor import _namespace


class _Constant:
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{_namespace.name}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class layout(_Constant):
    """Identify how a tensor stores its elements: `strided` or `sparse_coo`."""

    __slots__ = ()


class memory_format(_Constant):
    """Identify the order of a dense tensor's dimensions in memory."""

    __slots__ = ()


strided = layout("strided")
sparse_coo = layout("sparse_coo")
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
