"""Reduction operators, and their mapping to MPI's."""

import enum
from typing import Any, NamedTuple

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor.distributed import _mpi
from ctensor.distributed._process_group import ProcessGroup

# MPI allocates temporary buffers of a message's size. These stay in the cache, and their counts fit in 32 bits.
_CHUNK_BYTES = 1 << 21


class ScaledSum(NamedTuple):
    factor: float


class ReduceOp(enum.Enum):
    """How a reduction combines the ranks' values. `PREMUL_SUM(factor)` multiplies each by `factor` before the sum."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR, PREMUL_SUM = range(9)

    def __call__(self, factor: float | Tensor) -> ScaledSum:
        if self is not ReduceOp.PREMUL_SUM:
            raise TypeError(f"only PREMUL_SUM takes a factor, but got {self}")
        return ScaledSum(float(factor))


_BOOLEAN_OPERATORS = {"SUM": "BOR", "MAX": "BOR", "PRODUCT": "BAND", "MIN": "BAND"}
_MPI_OPERATORS = {"AVG": "SUM", "PREMUL_SUM": "SUM", "PRODUCT": "PROD"}


def get_operator_name(op: ReduceOp | ScaledSum, dtype: ctensor.dtype) -> str:
    """Return the name of `op`, after checking that it is defined for `dtype`."""
    if not isinstance(op, ReduceOp | ScaledSum) or op is ReduceOp.PREMUL_SUM:
        raise TypeError(f"op must be a ReduceOp, with a factor for PREMUL_SUM, but got {op!r}")
    name = "PREMUL_SUM" if isinstance(op, ScaledSum) else op.name
    if dtype.is_complex:
        is_defined = name in ("SUM", "AVG", "PREMUL_SUM")
    elif dtype.is_floating_point:
        is_defined = name not in ("BAND", "BOR", "BXOR")
    else:
        is_defined = name != "PREMUL_SUM" and (name != "AVG" or dtype != ctensor.bool)
    if not is_defined:
        raise ValueError(f"op must be defined for {dtype}, but got ReduceOp.{name}")
    return name


def _flip_negative_keys(keys: Any) -> None:
    """Convert between the bits of floats and integers that have the same order."""
    keys ^= (keys >> (8 * keys.itemsize - 1)) & np.iinfo(keys.dtype).max


def reduce_in_place(group: ProcessGroup, flat: Tensor, op: ReduceOp | ScaledSum, root: int | None = None) -> None:
    """Reduce the 1-d CPU tensor `flat` into that of `root`, or of every rank."""
    MPI, communicator, dtype = _mpi.MPI, group.communicator, flat.dtype
    name = get_operator_name(op, dtype)
    if dtype == ctensor.bool:
        flat, name = flat.view(ctensor.uint8), _BOOLEAN_OPERATORS.get(name, name)
    mpi_operator = getattr(MPI, _MPI_OPERATORS.get(name, name))
    is_reduced_precision = dtype.is_floating_point and dtype.itemsize < 4
    # MPI's floating-point MIN and MAX depend on the operand order for NaN and -0.0, so ranks would disagree.
    compares_keys = dtype.is_floating_point and name in ("MIN", "MAX")
    chunk_size = _CHUNK_BYTES // max(dtype.itemsize, 4)
    for start in range(0, flat.numel(), chunk_size):
        chunk = flat[start : start + chunk_size]
        values = chunk.float() if is_reduced_precision else chunk
        array = values.numpy()
        if isinstance(op, ScaledSum):
            with np.errstate(all="ignore"):
                array *= op.factor
        if compares_keys:
            is_nan, array = np.isnan(array), array.view(f"i{array.itemsize}")
            _flip_negative_keys(array)
            array[is_nan] = getattr(np.iinfo(array.dtype), name.lower())
        if root is None:
            request = communicator.Iallreduce(MPI.IN_PLACE, array, mpi_operator)
        else:
            buffers = (MPI.IN_PLACE, array) if root == group.rank() else (array, None)
            request = communicator.Ireduce(*buffers, mpi_operator, root)
        group.wait_for_transfer(request)
        if compares_keys:
            _flip_negative_keys(array)
        if name == "AVG":  # on a new tensor, since `values` may be an inference tensor
            is_integer = not (dtype.is_floating_point or dtype.is_complex)
            ctensor.from_numpy(array).div_(group.size(), rounding_mode="trunc" if is_integer else None)
        if is_reduced_precision:
            with ctensor.inference_mode():
                chunk.copy_(values)
