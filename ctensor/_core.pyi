# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self

import numpy as np
from typing_extensions import disjoint_base

from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._ops.tensor.storage import TypedStorage, _UntypedStorageMethods
from ctensor._options import TensorOptions
from ctensor._runtime.autograd_graph import Node
from ctensor._runtime.generator import Generator
from ctensor._shape import Size
from ctensor._typing import (
    DeviceLike,
    Dims,
    Index,
    Indices,
    Integer,
    Layout,
    MemoryFormat,
    Number,
    Operand,
    Shape,
)
from ctensor.autograd.hooks import RemovableHandle

Fuser: Any

@disjoint_base
class Storage(_UntypedStorageMethods):
    @property
    def readonly(self) -> bool: ...
    @property
    def device(self) -> Device: ...
    @property
    def is_cuda(self) -> bool: ...
    def is_pinned(self) -> bool: ...
    def nbytes(self) -> int: ...
    def data_ptr(self) -> int: ...
    def resize_(self, nbytes: Index) -> Storage: ...
    def _swap_memory(self, other: Storage) -> None: ...
    def resizable(self) -> bool: ...
    def __deepcopy__(storage, memo: Any) -> Any: ...
    from_file: Any
    def share_memory_(storage) -> Storage:
        """Move the bytes to shared memory, for every tensor on this storage. Earlier exports keep the old memory."""
    def is_shared(storage) -> builtins.bool: ...

@disjoint_base
class Tensor:
    @property
    def dtype(self) -> DType: ...
    @property
    def ndim(self) -> int: ...
    @property
    def shape(self) -> Size: ...
    @property
    def device(self) -> Device: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def is_cpu(self) -> bool: ...
    @property
    def is_cuda(self) -> bool: ...
    @property
    def is_meta(self) -> bool: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def readonly(self) -> bool: ...
    @property
    def _base(self) -> Tensor | None: ...
    @property
    def _version(self) -> int: ...
    def __len__(self) -> int: ...
    def __hash__(self) -> int: ...
    def __new__(cls, *args: Any, device: DeviceLike | None = ...) -> Self: ...
    def __buffer__(self, flags: builtins.int, /) -> memoryview: ...
    @property
    def H(self) -> Tensor:
        """Return the conjugate transpose of a matrix."""
    @property
    def T(self) -> Tensor:
        """Return a view with the order of all dimensions reversed."""
    def __abs__(self) -> Tensor:
        """Return the absolute value of each element."""
    def __add__(self, other: Operand, /) -> Tensor:
        """Return `input + alpha * other`, with broadcasting and type promotion.

        Example:
            >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
            tensor([21, 42])"""
    def __and__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise AND."""
    def __array__(input, dtype: Any = ..., copy: builtins.bool | None = ...) -> np.ndarray:
        """Return the elements of a CPU tensor as an ndarray."""
    def __array_function__(input, func: Any, types: Any, args: Any, kwargs: Any) -> Any: ...
    @property
    def __array_interface__(input) -> dict[str, Any]:
        """Describe the memory in version 3 of NumPy's array interface. If it is absent, NumPy calls `__array__`."""
    def __array_namespace__(input, /, *, api_version: str | None = ...) -> Any:
        """Return `ctensor.array_api`, which implements every version of the standard up to its own."""
    @property
    def __array_priority__(input) -> builtins.int:
        """Return PyTorch's priority. Among chunks of several types, Dask dispatches on the highest priority."""
    def __array_ufunc__(input, /, ufunc: Any, method: str, *operands: Any, **kwargs: Any) -> Any: ...
    def __bool__(self) -> builtins.bool:
        """Return whether the value of a one-element tensor is nonzero."""
    def __complex__(input) -> builtins.complex: ...
    def __contains__(self, element: Operand) -> builtins.bool: ...
    def __copy__(input) -> Tensor:
        """Return a tensor that shares this tensor's memory and attributes."""
    @property
    def __cuda_array_interface__(input) -> dict[str, Any]:
        """Describe the memory in version 3 of the CUDA array interface, which CuPy and Numba read."""
    def __dask_graph__(input) -> None:
        """Return None, which tells Dask that a tensor is not a collection.

        Dask calls this on the argument of `from_array`, so tensors are registered with it before they become chunks."""
    def __deepcopy__(input, memo: Any) -> Tensor:
        """Return a deep copy of a leaf tensor. Tensors that share a storage also share one in the copy."""
    def __delitem__(input, key: Any) -> None: ...
    def __dlpack__(input, *, stream: Any = ..., max_version: Any = ..., dl_device: Any = ..., copy: Any = ...) -> Any:
        """Export the tensor as a DLPack capsule.

        Memory that the consumer cannot share safely is copied; with `copy=False`, that raises BufferError."""
    def __dlpack_device__(input) -> tuple[builtins.int, builtins.int]:
        """Return the DLPack device type and the device index."""
    def __eq__(self, other: Operand, /) -> Tensor:  # type: ignore[override]
        """Return `input == other`, element-wise."""
    def __float__(input) -> builtins.float: ...
    def __floordiv__(self, other: Operand, /) -> Tensor:
        """Return `input / other`, rounded toward negative infinity."""
    def __format__(input, format_spec: str) -> str: ...
    def __ge__(self, other: Operand, /) -> Tensor:
        """Return `input >= other`, element-wise."""
    def __getitem__(self, key: Any) -> Tensor: ...
    def __gt__(self, other: Operand, /) -> Tensor:
        """Return `input > other`, element-wise."""
    def __iadd__(self, other: Operand, /) -> Self:
        """Apply `add` in place."""
    def __iand__(self, other: Operand, /) -> Self:
        """Apply `bitwise_and` in place."""
    def __ifloordiv__(self, other: Operand, /) -> Self:
        """Apply `floor_divide` in place."""
    def __ilshift__(self, other: Operand, /) -> Self:
        """Apply `bitwise_left_shift` in place."""
    def __imod__(self, other: Operand, /) -> Self:
        """Apply `remainder` in place."""
    def __imul__(self, other: Operand, /) -> Self:
        """Apply `mul` in place."""
    def __index__(input) -> builtins.int: ...
    def __int__(input) -> builtins.int: ...
    def __invert__(self) -> Tensor:
        """Return the bitwise NOT of each element."""
    def __ior__(self, other: Operand, /) -> Self:
        """Apply `bitwise_or` in place."""
    def __ipow__(self, other: Operand, /) -> Self:
        """Apply `pow` in place."""
    def __irshift__(self, other: Operand, /) -> Self:
        """Apply `bitwise_right_shift` in place."""
    def __isub__(self, other: Operand, /) -> Self:
        """Apply `sub` in place."""
    def __iter__(input) -> Any: ...
    def __itruediv__(self, other: Operand, /) -> Self:
        """Apply `true_divide` in place."""
    def __ixor__(self, other: Operand, /) -> Self:
        """Apply `bitwise_xor` in place."""
    def __le__(self, other: Operand, /) -> Tensor:
        """Return `input <= other`, element-wise."""
    def __lshift__(self, other: Operand, /) -> Tensor:
        """Return `input << other`, element-wise."""
    def __lt__(self, other: Operand, /) -> Tensor:
        """Return `input < other`, element-wise."""
    def __matmul__(self, other: Operand, /) -> Tensor:
        """Return the matrix product of `input` and `other`, broadcasting the batch dimensions.

        A 1-D `input` is treated as a row and a 1-D `other` as a column; that dimension is removed from the result.

        Example:
            >>> ctensor.tensor([[1, 2], [3, 4]]) @ ctensor.tensor([1, 1])
            tensor([3, 7])"""
    def __mod__(self, other: Operand, /) -> Tensor:
        """Return the remainder of `input / other`, with the sign of `other`."""
    def __mul__(self, other: Operand, /) -> Tensor:
        """Return `input * other`, element-wise."""
    def __ne__(self, other: Operand, /) -> Tensor:  # type: ignore[override]
        """Return `input != other`, element-wise."""
    def __neg__(self) -> Tensor:
        """Negate each element."""
    def __or__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise OR."""
    def __pos__(self) -> Tensor:
        """Return `input` itself."""
    def __pow__(self, other: Operand, /) -> Tensor:
        """Raise `input` to the power `exponent`, element-wise."""
    def __radd__(self, other: Operand, /) -> Tensor:
        """Return `input + alpha * other`, with broadcasting and type promotion.

        Example:
            >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
            tensor([21, 42])"""
    def __rand__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise AND."""
    def __rdiv__(self, other: Operand) -> Tensor: ...
    def __reduce_ex__(input, protocol: Any) -> tuple[Any, ...]:
        """Serialize only the tensor's own elements, so that equal tensors produce equal bytes."""
    def __repr__(self) -> str:
        """Return the values as text, followed by the metadata that they do not imply."""
    def __rfloordiv__(self, other: Operand, /) -> Tensor:
        """Return `input / other`, rounded toward negative infinity."""
    def __rlshift__(self, other: Operand, /) -> Tensor:
        """Return `input << other`, element-wise."""
    def __rmatmul__(self, other: Operand, /) -> Tensor:
        """Return the matrix product of `input` and `other`, broadcasting the batch dimensions.

        A 1-D `input` is treated as a row and a 1-D `other` as a column; that dimension is removed from the result.

        Example:
            >>> ctensor.tensor([[1, 2], [3, 4]]) @ ctensor.tensor([1, 1])
            tensor([3, 7])"""
    def __rmod__(self, other: Operand, /) -> Tensor:
        """Return the remainder of `input / other`, with the sign of `other`."""
    def __rmul__(self, other: Operand, /) -> Tensor:
        """Return `input * other`, element-wise."""
    def __ror__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise OR."""
    def __rpow__(self, other: Operand, /) -> Tensor:
        """Raise `input` to the power `exponent`, element-wise."""
    def __rrshift__(self, other: Operand, /) -> Tensor:
        """Return `input >> other`, element-wise."""
    def __rshift__(self, other: Operand, /) -> Tensor:
        """Return `input >> other`, element-wise."""
    def __rsub__(self, other: Operand, /) -> Tensor:
        """Return `input - alpha * other`, with broadcasting and type promotion."""
    def __rtruediv__(self, other: Operand, /) -> Tensor:
        """Return `input / other`. Integer operands are promoted to the default dtype."""
    def __rxor__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise XOR."""
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def __setstate__(input, state: Any) -> None:
        """Restore the result of `__getstate__`, or the state of a tensor or variable that PyTorch before 0.4 pickled."""
    def __sub__(self, other: Operand, /) -> Tensor:
        """Return `input - alpha * other`, with broadcasting and type promotion."""
    __torch_function__: Any
    def __truediv__(self, other: Operand, /) -> Tensor:
        """Return `input / other`. Integer operands are promoted to the default dtype."""
    def __xor__(self, other: Operand, /) -> Tensor:
        """Return the element-wise bitwise XOR."""
    def _add(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _add_mask(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _add_mask_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_add_mask` in place."""
    def _add_scaled(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _addcdiv(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _addcmul(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _arange_along_dim(self, dim: Index) -> Tensor:
        """Return the indices along `dim`, shaped to broadcast with `input`."""
    def _as_complex(self) -> Tensor: ...
    def _as_real(self) -> Tensor: ...
    def _bernoulli_logit_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _bernoulli_logit_loss(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _bernoulli_loss(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _beta_sample_derivative(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _bincount(self, lowest: Index, bins: Index) -> Tensor:
        """Count the occurrences of each integer in [`lowest`, `lowest + bins`)."""
    def _celu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _celu_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_celu` in place."""
    def _celu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _clamp(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _clamp_max(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _clamp_min(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _conj(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    _construct: Any
    def _cos_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _cube(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _defer_check(self, operator_name: str, message: str) -> None:
        """Make a later call raise RuntimeError with the constant `message` if an element of `input` is false."""
    def _div_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _div_mul(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _div_squared_norm(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _dropout_mask(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _dropout_mask_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_dropout_mask` in place."""
    def _elu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _elu_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_elu` in place."""
    def _elu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _eq_or_nan(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _erfcx(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _erfinv(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _exp_sub(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _exponent(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _find_coordinates(
        self, by_dim: builtins.bool, size: builtins.int | None = ..., fill_value: builtins.int = ...
    ) -> Tensor:
        """Return a row of coordinates for each nonzero element, or with `by_dim` a column.

        With `size`, return exactly that many, of which any beyond the nonzero elements hold `fill_value`."""
    def _gamma_sample_derivative(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _gelu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _gelu_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_gelu` in place."""
    def _gelu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _gelu_tanh(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _gelu_tanh_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_gelu_tanh` in place."""
    def _gelu_tanh_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _glu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _glu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _hardsigmoid(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _hardsigmoid_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_hardsigmoid` in place."""
    def _hardsigmoid_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _hardswish(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _hardswish_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_hardswish` in place."""
    def _hardswish_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _hardtanh(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _hardtanh_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_hardtanh` in place."""
    def _hardtanh_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _heaviside(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _huber_loss(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _huber_loss_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _i0(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _i0e(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _i1(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _i1e(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _igamma(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _igammac(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _indices(self) -> Tensor:
        """Return the indices of a sparse tensor as stored, without coalescing."""
    def _isclose(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _l2_norm(self, dim: Dims, keepdim: builtins.bool) -> Tensor:
        """Return the L2 norm of real `input` without recording a gradient. CUDA accumulates in float64.

        The wider accumulator costs no memory bandwidth."""
    def _leaky_relu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _leaky_relu_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_leaky_relu` in place."""
    def _leaky_relu_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _lerp(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _log_ndtr(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _log_ndtr_derivative(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _log_sigmoid(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _log_sigmoid_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_log_sigmoid` in place."""
    def _log_sigmoid_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _logaddexp2(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _logit(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _logit_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    _make_subclass: Any
    def _mantissa(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _mish(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _mish_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_mish` in place."""
    def _mish_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _mul_nonpositive(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _mul_scaled(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _mul_weight(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _nan_to_num(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _ndtri(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _next_bits(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _nnz(self) -> builtins.int:
        """Return the number of entries that a sparse tensor stores."""
    def _numpy_angle(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _numpy_heaviside(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _numpy_sign(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _polygamma(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _pow(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _relu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _round(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sample_category(self, generator: Generator | None = ...) -> Tensor:
        """Return a column with one index for each row of a GPU's matrix of weights, which has at most 2**20 columns."""
    def _scatter_(
        self, dim: Index, index: Tensor, src: Tensor, reduce: str | None = ..., alpha: Number | None = ...
    ) -> Tensor:
        """Write `src` at `index` along `dim`, or combine `alpha * src` with `input` by the reduction `reduce`.

        Only the plain write and "sum" support autograd."""
    def _scatter_masked_(self, mask: Tensor, source: Tensor) -> Tensor:
        """Write consecutive elements of `source`, of the same dtype, where `mask`, of the same shape, is true."""
    def _select_masked(self, mask: Tensor, size: builtins.int | None = ...) -> Tensor:
        """Return the elements where `mask`, of the same shape, is true. With `size`, pad them with zeros to that many."""
    def _shrink(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _shrink_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_shrink` in place."""
    def _shrink_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sigmoid_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _silu(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _silu_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_silu` in place."""
    def _silu_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sin_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _smooth_l1_loss(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _smooth_l1_loss_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _softplus(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _softplus_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_softplus` in place."""
    def _softplus_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _softsign(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _softsign_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_softsign` in place."""
    def _softsign_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _square(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sub(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sub_mul(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _sub_mul_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_sub_mul` in place."""
    def _subtract_products(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _tanh_backward(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _tanhshrink(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _tanhshrink_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_tanhshrink` in place."""
    def _tanhshrink_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _threshold(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _threshold_(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Self:
        """Apply `_threshold` in place."""
    def _threshold_backward(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _trunc_divide(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _unravel_coordinate(
        self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...
    ) -> Tensor: ...
    def _values(self) -> Tensor:
        """Return the values of a sparse tensor as stored, without coalescing and without history."""
    def _where(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def _xlog1py(self, b: Operand | None = ..., c: Operand | None = ..., d: Operand | None = ...) -> Tensor: ...
    def abs(self) -> Tensor:
        """Return the absolute value of each element."""
    def abs_(self) -> Self:
        """Apply `abs` in place."""
    def absolute(self) -> Tensor:
        """Return the absolute value of each element."""
    def absolute_(self) -> Self:
        """Apply `abs` in place."""
    def acos(self) -> Tensor:
        """Return the inverse cosine of each element."""
    def acos_(self) -> Self:
        """Apply `acos` in place."""
    def acosh(self) -> Tensor:
        """Return the inverse hyperbolic cosine of each element."""
    def acosh_(self) -> Self:
        """Apply `acosh` in place."""
    def add(self, other: Operand, *, alpha: Number = ...) -> Tensor:
        """Return `input + alpha * other`, with broadcasting and type promotion.

        Example:
            >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
            tensor([21, 42])"""
    def add_(self, other: Operand, *, alpha: Number = ...) -> Self:
        """Apply `add` in place."""
    def addbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Tensor:
        """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    def addbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Self:
        """Apply `addbmm` in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: Number = ...) -> Tensor:
        """Return `input + value * tensor1 / tensor2`."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: Number = ...) -> Self:
        """Apply `addcdiv` in place."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: Number = ...) -> Tensor:
        """Return `input + value * tensor1 * tensor2`."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: Number = ...) -> Self:
        """Apply `addcmul` in place."""
    def addmm(self, mat1: Tensor, mat2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Tensor:
        """Return `beta * input + alpha * (mat1 @ mat2)`. A term whose scale is 0 does not propagate NaN."""
    def addmm_(self, mat1: Tensor, mat2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Self:
        """Apply `addmm` in place."""
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Tensor:
        """Return `beta * input + alpha * (mat @ vec)`. A term whose scale is 0 does not propagate NaN."""
    def addmv_(self, mat: Tensor, vec: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Self:
        """Apply `addmv` in place."""
    def addr(self, vec1: Tensor, vec2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Tensor:
        """Return `beta * input + alpha * outer(vec1, vec2)`. If `beta` is 0, NaN in `input` does not propagate."""
    def addr_(self, vec1: Tensor, vec2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Self:
        """Apply `addr` in place."""
    def adjoint(self) -> Tensor:
        """Return the conjugate transpose of the last two dimensions."""
    def all(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Test whether all elements are nonzero, over `dim` or over the whole tensor."""
    def allclose(
        self, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ...
    ) -> builtins.bool:
        """Return whether `isclose` is true for all elements."""
    def amax(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the maximum over `dim`, or over all elements. NaN propagates."""
    def amin(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the minimum over `dim`, or over all elements. NaN propagates."""
    def aminmax(
        self,
        *,
        dim: builtins.int | None = ...,
        keepdim: builtins.bool = ...,
        axis: builtins.int | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the minimum and the maximum along `dim`, or of all elements."""
    def angle(self) -> Tensor:
        """Return the complex argument of each element, in radians."""
    def any(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Test whether any element is nonzero, over `dim` or over the whole tensor."""
    def apply_(self, callable: Any) -> Tensor:
        """Replace each element `x` with `callable(x)`. This runs at the speed of Python, and only on the CPU."""
    def arccos(self) -> Tensor:
        """Return the inverse cosine of each element."""
    def arccos_(self) -> Self:
        """Apply `acos` in place."""
    def arccosh(self) -> Tensor:
        """Return the inverse hyperbolic cosine of each element."""
    def arccosh_(self) -> Self:
        """Apply `acosh` in place."""
    def arcsin(self) -> Tensor:
        """Return the inverse sine of each element."""
    def arcsin_(self) -> Self:
        """Apply `asin` in place."""
    def arcsinh(self) -> Tensor:
        """Return the inverse hyperbolic sine of each element."""
    def arcsinh_(self) -> Self:
        """Apply `asinh` in place."""
    def arctan(self) -> Tensor:
        """Return the inverse tangent of each element."""
    def arctan2(self, other: Operand) -> Tensor:
        """Return the angle of the point (x=`other`, y=`input`), in radians."""
    def arctan2_(self, other: Operand) -> Self:
        """Apply `atan2` in place."""
    def arctan_(self) -> Self:
        """Apply `atan` in place."""
    def arctanh(self) -> Tensor:
        """Return the inverse hyperbolic tangent of each element."""
    def arctanh_(self) -> Self:
        """Apply `atanh` in place."""
    def argmax(
        self,
        dim: Integer | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Integer | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the index of the first maximum along `dim`, or in the flattened tensor.

        Example:
            >>> x = ctensor.tensor([[1, 5], [4, 2]])
            >>> x.argmax(dim=1)
            tensor([1, 0])"""
    def argmin(
        self,
        dim: Integer | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Integer | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the index of the first minimum along `dim`, or in the flattened tensor.

        Example:
            >>> x = ctensor.tensor([[1, 5], [4, 2]])
            >>> x.argmin(dim=1)
            tensor([0, 1])"""
    def argsort(
        self, dim: Index = ..., descending: builtins.bool = ..., stable: Any = ..., *, axis: Index = ...
    ) -> Tensor:
        """Return the indices that sort `input` along `dim`. The sort is always stable."""
    def argwhere(self) -> Tensor:
        """Return the indices of the nonzero elements, one element per row."""
    def as_strided(self, size: Shape, stride: Shape, storage_offset: Integer | None = ...) -> Tensor:
        """Return a view with the given `size`, `stride` and `storage_offset`, which must stay within the storage."""
    def as_strided_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `as_strided` in place."""
    def as_subclass(input, cls: Any) -> Any:
        """Return an instance of `cls` that shares this tensor's memory and stays in its autograd graph."""
    def asin(self) -> Tensor:
        """Return the inverse sine of each element."""
    def asin_(self) -> Self:
        """Apply `asin` in place."""
    def asinh(self) -> Tensor:
        """Return the inverse hyperbolic sine of each element."""
    def asinh_(self) -> Self:
        """Apply `asinh` in place."""
    def astype(
        self,
        dtype: Any,
        order: str = ...,
        casting: Any = ...,
        *,
        copy: builtins.bool = ...,
        device: DeviceLike | None = ...,
    ) -> Tensor:
        """Return a copy converted to `dtype`, which may be a NumPy dtype or its name.

        `order`, `casting` and `copy` are those of `ndarray.astype`. The conversion is differentiable."""
    def atan(self) -> Tensor:
        """Return the inverse tangent of each element."""
    def atan2(self, other: Operand) -> Tensor:
        """Return the angle of the point (x=`other`, y=`input`), in radians."""
    def atan2_(self, other: Operand) -> Self:
        """Apply `atan2` in place."""
    def atan_(self) -> Self:
        """Apply `atan` in place."""
    def atanh(self) -> Tensor:
        """Return the inverse hyperbolic tangent of each element."""
    def atanh_(self) -> Self:
        """Apply `atanh` in place."""
    def backward(
        input,
        gradient: Tensor | None = ...,
        retain_graph: Any = ...,
        create_graph: builtins.bool = ...,
        inputs: Any = ...,
    ) -> None:
        """Accumulate the gradients of this tensor into the `grad` of the leaves that it depends on.

        `gradient` is the incoming gradient; it is optional for a real tensor with one element. `retain_graph` keeps the
        saved tensors for another pass, and defaults to `create_graph`, which records the pass for higher-order derivatives.
        If `inputs` is given, only those tensors accumulate a gradient.

        Example:
            >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
            >>> (x * x).sum().backward()
            >>> x.grad.tolist()
            [2.0, 4.0]"""
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Tensor:
        """Return `beta * input + alpha * bmm(batch1, batch2)`. A term whose scale is 0 does not propagate NaN."""
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Number = ..., alpha: Number = ...) -> Self:
        """Apply `baddbmm` in place."""
    def bernoulli(self, p: Number | None = ..., *, generator: Generator | None = ...) -> Tensor:
        """Sample 0 or 1 for each element, with the probability of 1 given by `input`, or by `p` if it is given."""
    def bernoulli_(self, p: Operand = ..., *, generator: Generator | None = ...) -> Tensor:
        """Fill the tensor with samples that are 1 with probability `p` and 0 otherwise."""
    def bfloat16(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to bfloat16."""
    def bincount(self, weights: Tensor | None = ..., minlength: builtins.int = ...) -> Tensor:
        """Count the occurrences of each non-negative integer in a vector, or sum their `weights`.

        The result has at least `minlength` elements."""
    def bitwise_and(self, other: Operand) -> Tensor:
        """Return the element-wise bitwise AND."""
    def bitwise_and_(self, other: Operand) -> Self:
        """Apply `bitwise_and` in place."""
    def bitwise_left_shift(self, other: Operand) -> Tensor:
        """Return `input << other`, element-wise."""
    def bitwise_left_shift_(self, other: Operand) -> Self:
        """Apply `bitwise_left_shift` in place."""
    def bitwise_not(self) -> Tensor:
        """Return the bitwise NOT of each element."""
    def bitwise_not_(self) -> Self:
        """Apply `bitwise_not` in place."""
    def bitwise_or(self, other: Operand) -> Tensor:
        """Return the element-wise bitwise OR."""
    def bitwise_or_(self, other: Operand) -> Self:
        """Apply `bitwise_or` in place."""
    def bitwise_right_shift(self, other: Operand) -> Tensor:
        """Return `input >> other`, element-wise."""
    def bitwise_right_shift_(self, other: Operand) -> Self:
        """Apply `bitwise_right_shift` in place."""
    def bitwise_xor(self, other: Operand) -> Tensor:
        """Return the element-wise bitwise XOR."""
    def bitwise_xor_(self, other: Operand) -> Self:
        """Apply `bitwise_xor` in place."""
    def bmm(self, mat2: Tensor) -> Tensor:
        """Return the matrix products of two 3-D tensors with the same batch size."""
    def bool(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to bool."""
    def broadcast_to(self, size: Shape) -> Tensor:
        """Return a view broadcast to `size`."""
    def byte(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to uint8."""
    def cauchy_(
        self, median: builtins.float = ..., sigma: builtins.float = ..., *, generator: Generator | None = ...
    ) -> Tensor:
        """Fill the tensor with samples from the Cauchy distribution with location `median` and scale `sigma`."""
    def cdouble(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to complex128."""
    def ceil(self) -> Tensor:
        """Round each element toward positive infinity."""
    def ceil_(self) -> Self:
        """Apply `ceil` in place."""
    def cfloat(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to complex64."""
    def char(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to int8."""
    def cholesky(self, upper: builtins.bool = ...) -> Tensor:
        """Return the lower triangular Cholesky factor of each matrix, or with `upper` its conjugate transpose."""
    def cholesky_inverse(self, upper: builtins.bool = ...) -> Tensor:
        """Return the inverse of each matrix whose Cholesky factor is `input`.

        `upper` says whether `input` is the upper or the lower triangular factor."""
    def cholesky_solve(self, input2: Tensor, upper: builtins.bool = ...) -> Tensor:
        """Solve `A @ X = input` for X, where `input2` is the Cholesky factor of A.

        `upper` says whether `input2` is the upper or the lower triangular factor."""
    def chunk(self, chunks: Index, dim: Index = ..., *, axis: Index = ...) -> tuple[Tensor, ...]:
        """Split `input` along `dim` into at most `chunks` views of equal size, except for a smaller last one."""
    def clamp(self, min: Operand | None = ..., max: Operand | None = ...) -> Tensor:
        """Limit each element to the range [`min`, `max`].

        Either bound may be None, a number or a tensor. Where `min > max`, the result is `max`.

        Example:
            >>> ctensor.tensor([-2, 1, 5]).clamp(0, 3)
            tensor([0, 1, 3])"""
    def clamp_(self, min: Operand | None = ..., max: Operand | None = ...) -> Self:
        """Apply `clamp` in place."""
    def clamp_max(self, max: Operand) -> Tensor:
        """Replace the elements that are greater than `max` with `max`."""
    def clamp_max_(self, max: Operand) -> Self:
        """Apply `clamp_max` in place."""
    def clamp_min(self, min: Operand) -> Tensor:
        """Replace the elements that are less than `min` with `min`."""
    def clamp_min_(self, min: Operand) -> Self:
        """Apply `clamp_min` in place."""
    def clip(self, min: Operand | None = ..., max: Operand | None = ...) -> Tensor:
        """Limit each element to the range [`min`, `max`].

        Either bound may be None, a number or a tensor. Where `min > max`, the result is `max`.

        Example:
            >>> ctensor.tensor([-2, 1, 5]).clamp(0, 3)
            tensor([0, 1, 3])"""
    def clip_(self, min: Operand | None = ..., max: Operand | None = ...) -> Self:
        """Apply `clamp` in place."""
    def clone(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Return a copy of `input`.

        By default the copy stores its dimensions in the same order as `input`; `memory_format` selects another order.

        Example:
            >>> x = ctensor.zeros(2)
            >>> x.clone().add_(1), x
            (tensor([1., 1.]), tensor([0., 0.]))"""
    def coalesce(self) -> Tensor:
        """Return a sparse tensor with sorted indices and summed duplicates, or this tensor if it is coalesced."""
    def conj(self) -> Tensor:
        """Return a view of the complex conjugate, or `input` itself if it is real."""
    def conj_physical(self) -> Tensor:
        """Return the complex conjugate as a copy, or `input` itself if it is real."""
    def conj_physical_(self) -> Self:
        """Apply `conj_physical` in place."""
    def contiguous(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Return the tensor itself if it is contiguous in `memory_format`, and otherwise a contiguous copy."""
    def copy_(self, other: Operand, non_blocking: builtins.bool = ...) -> Tensor:
        """Copy `other` into this tensor, with broadcasting and dtype conversion. See `to` for `non_blocking`."""
    def copysign(self, other: Operand) -> Tensor:
        """Return the magnitude of `input` with the sign of `other`."""
    def copysign_(self, other: Operand) -> Self:
        """Apply `copysign` in place."""
    def corrcoef(self) -> Tensor:
        """Return the matrix of Pearson correlation coefficients between the rows of `input`."""
    def cos(self) -> Tensor:
        """Return the cosine of each element."""
    def cos_(self) -> Self:
        """Apply `cos` in place."""
    def cosh(self) -> Tensor:
        """Return the hyperbolic cosine of each element."""
    def cosh_(self) -> Self:
        """Apply `cosh` in place."""
    def count_nonzero(self, dim: Dims | None = ..., *, axis: Dims | None = ...) -> Tensor:
        """Return the number of nonzero elements over `dim`, or over all elements."""
    def cov(
        self, *, correction: builtins.int = ..., fweights: Tensor | None = ..., aweights: Tensor | None = ...
    ) -> Tensor:
        """Return the covariance matrix, with variables as rows and observations as columns.

        `fweights` are integer frequencies and `aweights` relative weights of the observations. `correction` is subtracted
        from the sample size in the divisor."""
    def cpu(self, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Return the tensor in CPU memory, copying it if necessary."""
    def cross(self, other: Tensor, dim: Integer | None = ..., *, axis: Integer | None = ...) -> Tensor:
        """Return the cross products of the vectors along `dim`, by default the first dimension of size 3."""
    def cuda(
        self,
        device: DeviceLike | None = ...,
        non_blocking: builtins.bool = ...,
        memory_format: MemoryFormat | None = ...,
    ) -> Tensor:
        """Return the tensor on a CUDA device, by default the current one, copying it if necessary."""
    def cummax(self, dim: Index) -> Any:
        """Return the cumulative maximum along `dim` and the index of its last occurrence. NaN propagates."""
    def cummin(self, dim: Index) -> Any:
        """Return the cumulative minimum along `dim` and the index of its last occurrence. NaN propagates."""
    def cumprod(self, dim: Index, *, dtype: DType | None = ...) -> Tensor:
        """Return the cumulative product along `dim`. `dtype` defaults to int64 for bool and integer input."""
    def cumprod_(self, dim: Index, *, dtype: DType | None = ...) -> Self:
        """Apply `cumprod` in place."""
    def cumsum(self, dim: Index, *, dtype: DType | None = ...) -> Tensor:
        """Return the cumulative sum along `dim`. `dtype` defaults to int64 for bool and integer input.

        Example:
            >>> ctensor.tensor([1, 2, 3]).cumsum(0)
            tensor([1, 3, 6])"""
    def cumsum_(self, dim: Index, *, dtype: DType | None = ...) -> Self:
        """Apply `cumsum` in place."""
    @property
    def data(self) -> Tensor:
        """Return a tensor that shares this tensor's memory, but neither its history nor its version counter.

        Unlike with `detach`, `backward` does not detect writes through it."""
    @data.setter
    def data(self, value: Any) -> None: ...
    def data_ptr(self) -> builtins.int:
        """Return the address of the first element, or 0 for an empty or meta tensor."""
    def deg2rad(self) -> Tensor:
        """Convert angles from degrees to radians."""
    def deg2rad_(self) -> Self:
        """Apply `deg2rad` in place."""
    def dense_dim(self) -> builtins.int:
        """Return the number of dense dimensions, which is `ndim` for a strided tensor."""
    def det(self) -> Tensor:
        """Return the determinant of each square matrix."""
    def detach(self) -> Tensor:
        """Return a tensor that shares the memory of `input` and has no autograd history.

        It also shares the version counter, so `backward` detects a write through it to a saved tensor."""
    def detach_(input) -> Tensor:
        """Remove this tensor's autograd history in place, which makes it a leaf."""
    def diag(self, diagonal: builtins.int = ...) -> Tensor:
        """Create a matrix with the vector `input` on a diagonal, or copy a diagonal of the matrix `input`.

        `diagonal` is 0 for the main diagonal, positive above it and negative below it."""
    def diag_embed(self, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ...) -> Tensor:
        """Create square matrices in `dim1` and `dim2` whose diagonal `offset` holds the last dimension of `input`."""
    def diagflat(self, offset: builtins.int = ...) -> Tensor:
        """Create a matrix with the flattened `input` on the diagonal `offset`."""
    def diagonal(self, offset: Index = ..., dim1: Index = ..., dim2: Index = ...) -> Tensor:
        """Return a view of a diagonal of `dim1` and `dim2`, as a new last dimension.

        `offset` is 0 for the main diagonal, positive above it and negative below it."""
    def diagonal_scatter(
        self, src: Tensor, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ...
    ) -> Tensor:
        """Return a copy of `input` in which `diagonal(offset, dim1, dim2)` is replaced with `src`."""
    def diff(
        self,
        n: builtins.int = ...,
        dim: builtins.int = ...,
        prepend: Tensor | None = ...,
        append: Tensor | None = ...,
        *,
        axis: builtins.int = ...,
    ) -> Tensor:
        """Return the `n`th forward difference along `dim`, after concatenating `prepend` and `append` to `input`."""
    def digamma(self) -> Tensor:
        """Return the derivative of `lgamma` at each element."""
    def digamma_(self) -> Self:
        """Apply `digamma` in place."""
    def dim(self) -> builtins.int:
        """Return the number of dimensions."""
    def dist(self, other: Tensor, p: builtins.float = ...) -> Tensor:
        """Return the vector norm of order `p` of `input - other`."""
    def div(self, other: Operand, *, rounding_mode: str | None = ...) -> Tensor:
        """Return `input / other`. With `rounding_mode` "trunc" or "floor", round it and preserve integer dtypes."""
    def div_(self, other: Operand, *, rounding_mode: str | None = ...) -> Self:
        """Apply `div` in place."""
    def divide(self, other: Operand, *, rounding_mode: str | None = ...) -> Tensor:
        """Return `input / other`. With `rounding_mode` "trunc" or "floor", round it and preserve integer dtypes."""
    def divide_(self, other: Operand, *, rounding_mode: str | None = ...) -> Self:
        """Apply `div` in place."""
    def dot(self, tensor: Tensor) -> Tensor:
        """Return the inner product of two vectors, without conjugation."""
    def double(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to float64."""
    def dsplit(
        self, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
    ) -> tuple[Tensor, ...]:
        """Split `input` along dimension 2 as `tensor_split` does. `sections` must divide the size."""
    def element_size(self) -> builtins.int:
        """Return the size of one element in bytes."""
    def eq(self, other: Operand) -> Tensor:
        """Return `input == other`, element-wise."""
    def eq_(self, other: Operand) -> Self:
        """Apply `eq` in place."""
    def equal(self, other: Tensor) -> builtins.bool:
        """Return whether `input` and `other` have the same shape and equal elements."""
    def erf(self) -> Tensor:
        """Return the error function of each element."""
    def erf_(self) -> Self:
        """Apply `erf` in place."""
    def erfc(self) -> Tensor:
        """Return `1 - erf(input)`, accurate for large `input`."""
    def erfc_(self) -> Self:
        """Apply `erfc` in place."""
    def erfinv(self) -> Tensor:
        """Return the inverse error function of each element."""
    def erfinv_(self) -> Self:
        """Apply `erfinv` in place."""
    def exp(self) -> Tensor:
        """Return `e ** input`, element-wise."""
    def exp2(self) -> Tensor:
        """Return `2 ** input`, element-wise."""
    def exp2_(self) -> Self:
        """Apply `exp2` in place."""
    def exp_(self) -> Self:
        """Apply `exp` in place."""
    def expand(self, *sizes: Shape, size: Shape | None = ...) -> Tensor:
        """Return a view broadcast to `size`, without copying.

        Dimensions of size 1 can be expanded and leading dimensions added. A size of -1 keeps that dimension unchanged.

        Example:
            >>> ctensor.tensor([1, 2]).expand(2, -1).tolist()
            [[1, 2], [1, 2]]"""
    def expand_as(self, other: Tensor) -> Tensor:
        """Return a view broadcast to the shape of `other`."""
    def expm1(self) -> Tensor:
        """Return `exp(input) - 1`, accurate near zero."""
    def expm1_(self) -> Self:
        """Apply `expm1` in place."""
    def exponential_(self, lambd: builtins.float = ..., *, generator: Generator | None = ...) -> Tensor:
        """Fill the tensor with samples from the exponential distribution with rate `lambd`."""
    def fill_(self, value: Operand) -> Tensor:
        """Set every element to `value`, a scalar or a 0-d tensor."""
    def fill_diagonal_(self, fill_value: Number, wrap: builtins.bool = ...) -> Tensor:
        """Fill the main diagonal with `fill_value`. With `wrap`, the diagonal of a tall matrix repeats."""
    def fix(self) -> Tensor:
        """Round each element toward zero."""
    def fix_(self) -> Self:
        """Apply `trunc` in place."""
    def flatten(self, start_dim: Index = ..., end_dim: Index = ...) -> Tensor:
        """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one.

        Example:
            >>> ctensor.zeros(2, 3, 4).flatten(1).shape
            ctensor.Size([2, 12])"""
    def flip(self, *positional_dims: Dims, dims: Dims | None = ...) -> Tensor:
        """Return a copy with the order of elements reversed along `dims`."""
    def fliplr(self) -> Tensor:
        """Return a copy with dimension 1 (the columns) reversed."""
    def flipud(self) -> Tensor:
        """Return a copy with dimension 0 (the rows) reversed."""
    def float(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to float32."""
    def float_power(self, exponent: Tensor | builtins.float) -> Tensor:
        """Raise `input` to the power `exponent`, in float64 or complex128."""
    def float_power_(self, exponent: Tensor | builtins.float) -> Self:
        """Apply `float_power` in place."""
    def floor(self) -> Tensor:
        """Round each element toward negative infinity."""
    def floor_(self) -> Self:
        """Apply `floor` in place."""
    def floor_divide(self, other: Operand) -> Tensor:
        """Return `input / other`, rounded toward negative infinity."""
    def floor_divide_(self, other: Operand) -> Self:
        """Apply `floor_divide` in place."""
    def flush(self) -> None:
        """Wait until the writes to this tensor's shared mapping are on the disk."""
    def fmax(self, other: Operand) -> Tensor:
        """Return the element-wise maximum of `input` and `other`, ignoring NaN unless both are NaN."""
    def fmax_(self, other: Operand) -> Self:
        """Apply `fmax` in place."""
    def fmin(self, other: Operand) -> Tensor:
        """Return the element-wise minimum of `input` and `other`, ignoring NaN unless both are NaN."""
    def fmin_(self, other: Operand) -> Self:
        """Apply `fmin` in place."""
    def fmod(self, other: Operand) -> Tensor:
        """Return the remainder of `input / other`, with the sign of `input`."""
    def fmod_(self, other: Operand) -> Self:
        """Apply `fmod` in place."""
    def frac(self) -> Tensor:
        """Return the fractional part, `input - trunc(input)`."""
    def frac_(self) -> Self:
        """Apply `frac` in place."""
    def frexp(self) -> Any:
        """Decompose `input` into mantissas of magnitude in [0.5, 1) and int32 exponents. `ldexp` is the inverse."""
    def gather(self, dim: Index, index: Tensor, *, sparse_grad: builtins.bool = ...) -> Tensor:
        """Read the elements of `input` along `dim` at `index`, into a tensor with the shape of `index`.

        For a matrix and `dim=1`, `result[i][j] = input[i][index[i][j]]`. `sparse_grad` must be false.

        Example:
            >>> ctensor.tensor([[1, 2], [3, 4]]).gather(1, ctensor.tensor([[1], [0]])).tolist()
            [[2], [3]]"""
    def gcd(self, other: Operand) -> Tensor:
        """Return the element-wise greatest common divisor."""
    def gcd_(self, other: Operand) -> Self:
        """Apply `gcd` in place."""
    def ge(self, other: Operand) -> Tensor:
        """Return `input >= other`, element-wise."""
    def ge_(self, other: Operand) -> Self:
        """Apply `ge` in place."""
    def geometric_(self, p: builtins.float, *, generator: Generator | None = ...) -> Tensor:
        """Fill the tensor with the number of trials up to the first success, for success probability `p`."""
    def geqrf(self) -> Any:
        """Return the QR decomposition in LAPACK's packed form: R and the reflections' vectors in `a`, and their scales."""
    def ger(self, vec2: Tensor) -> Tensor:
        """Return the outer product of the vectors `input` and `vec2`."""
    def get_device(self) -> builtins.int:
        """Return the CUDA device index, or -1 for a CPU tensor."""
    @property
    def grad(input) -> Tensor | None:
        """Return the gradient that `backward` has accumulated for this tensor, or None."""
    @grad.setter
    def grad(self, value: Any) -> None: ...
    @property
    def grad_fn(input) -> Node | None:
        """Return the node of the operation that produced this tensor, or None if none was recorded."""
    def greater(self, other: Operand) -> Tensor:
        """Return `input > other`, element-wise."""
    def greater_(self, other: Operand) -> Self:
        """Apply `gt` in place."""
    def greater_equal(self, other: Operand) -> Tensor:
        """Return `input >= other`, element-wise."""
    def greater_equal_(self, other: Operand) -> Self:
        """Apply `ge` in place."""
    def gt(self, other: Operand) -> Tensor:
        """Return `input > other`, element-wise."""
    def gt_(self, other: Operand) -> Self:
        """Apply `gt` in place."""
    def half(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to float16."""
    def hardshrink(self, lambd: builtins.float = ...) -> Tensor:
        """Zero the elements whose magnitude is at most `lambd`."""
    def heaviside(self, values: Tensor) -> Tensor:
        """Return 0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    def heaviside_(self, values: Tensor) -> Self:
        """Apply `heaviside` in place."""
    def histc(self, bins: builtins.int = ..., min: builtins.float = ..., max: builtins.float = ...) -> Tensor:
        """Count the elements in `bins` equal-width bins over [`min`, `max`], or over the data range if `min == max`."""
    def histogram(
        self,
        bins: builtins.int | Tensor = ...,
        *,
        range: tuple[builtins.float, builtins.float] | list[builtins.float] | None = ...,
        weight: Tensor | None = ...,
        density: builtins.bool = ...,
    ) -> Any:
        """Return the count, or the sum of `weight`, in each bin, and the bin edges.

        `bins` is a tensor of edges, or the number of equal-width bins in `range`. `density` normalizes the integral to 1."""
    def hsplit(
        self, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
    ) -> tuple[Tensor, ...]:
        """Split `input` along dimension 1 as `tensor_split` does. `sections` must divide the size."""
    def hypot(self, other: Operand) -> Tensor:
        """Return `sqrt(input ** 2 + other ** 2)`, without intermediate overflow."""
    def hypot_(self, other: Operand) -> Self:
        """Apply `hypot` in place."""
    def i0(self) -> Tensor:
        """Return the modified Bessel function of the first kind and order 0 of each element."""
    def i0_(self) -> Self:
        """Apply `i0` in place."""
    def igamma(self, other: Tensor) -> Tensor:
        """Return the regularized lower incomplete gamma function: the CDF of Gamma(`input`, 1) at `other`."""
    def igamma_(self, other: Tensor) -> Self:
        """Apply `igamma` in place."""
    def igammac(self, other: Tensor) -> Tensor:
        """Return `1 - igamma(input, other)`, accurate where that is small."""
    def igammac_(self, other: Tensor) -> Self:
        """Apply `igammac` in place."""
    @property
    def imag(self) -> Tensor:
        """Return a view of the imaginary part of a complex tensor."""
    @imag.setter
    def imag(self, value: Any) -> None: ...
    def index_add(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Number = ...) -> Tensor:
        """Copy `input`, then add `alpha` times slice `i` of `source` to slice `index[i]` along `dim`."""
    def index_add_(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Number = ...) -> Tensor:
        """Add `alpha` times slice `i` of `source` to slice `index[i]` along `dim`."""
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """Copy `input`, then write slice `i` of `source` to slice `index[i]` along `dim`."""
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """Write slice `i` of `source` to slice `index[i]` along `dim`."""
    def index_fill(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """Copy `input`, then fill the slices at `index` along `dim` with `value`."""
    def index_fill_(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """Fill the slices at `index` along `dim` with `value`."""
    def index_put(self, indices: Indices, values: Operand, accumulate: builtins.bool = ...) -> Tensor:
        """Return a copy of `input` with `index_put_` applied."""
    def index_put_(self, indices: Indices, values: Operand, accumulate: builtins.bool = ...) -> Tensor:
        """Assign `input[indices] = values`. With `accumulate`, add instead, once for each occurrence of an index."""
    def index_reduce(
        self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = ...
    ) -> Tensor:
        """Reduce slice `i` of `source` into slice `index[i]` along `dim` of a copy of `input`.

        `reduce` is "prod", "mean", "amax" or "amin". See `scatter_reduce` for `include_self`."""
    def index_reduce_(
        self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = ...
    ) -> Tensor:
        """Apply `index_reduce` in place."""
    def index_select(self, dim: Index, index: Operand) -> Tensor:
        """Return a copy of the slices along `dim` that the vector `index` lists. Indices must be non-negative.

        Example:
            >>> ctensor.tensor([10, 20, 30]).index_select(0, ctensor.tensor([2, 0]))
            tensor([30, 10])"""
    def indices(self) -> Tensor:
        """Return the read-only indices of a coalesced sparse tensor, with one column per entry."""
    def inner(self, other: Tensor) -> Tensor:
        """Contract the last dimensions of `input` and `other`, without conjugation. A 0-d operand scales the other."""
    def int(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to int32."""
    def inverse(self) -> Tensor:
        """Return the inverse of each square matrix."""
    def is_coalesced(self) -> builtins.bool:
        """Return whether the indices of a sparse tensor are known to be sorted and unique."""
    def is_complex(self) -> builtins.bool:
        """Return whether the dtype is complex."""
    def is_conj(self) -> builtins.bool:
        """Return whether `input` is a conjugate view."""
    def is_contiguous(self, *, memory_format: MemoryFormat | None = ...) -> builtins.bool:
        """Return whether the elements are stored densely in row-major order, or in the order of `memory_format`."""
    def is_floating_point(self) -> builtins.bool:
        """Return whether the dtype is a real floating-point dtype."""
    def is_inference(self) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    @property
    def is_leaf(input) -> builtins.bool:
        """Return whether this tensor is not the result of a recorded operation."""
    @property
    def is_mkldnn(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    @property
    def is_mps(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    def is_neg(self) -> builtins.bool:
        """Return whether `input` is the imaginary part of a conjugate view."""
    @property
    def is_nested(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    def is_nonzero(self) -> builtins.bool:
        """Return whether the value of a one-element tensor is nonzero."""
    def is_pinned(self) -> builtins.bool:
        """Return whether the tensor is in host memory that ctensor has pinned."""
    @property
    def is_quantized(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    def is_same_size(self, other: Tensor) -> builtins.bool:
        """Return whether `input` and `other` have the same shape."""
    def is_set_to(self, tensor: Tensor) -> builtins.bool:
        """Return whether `tensor` has the same storage, offset, shape and strides as this tensor."""
    def is_shared(self) -> builtins.bool:
        """Return whether the tensor is in shared memory or in a shared mapping of a file."""
    def is_signed(self) -> builtins.bool:
        """Return whether the dtype can represent negative values."""
    @property
    def is_sparse_csr(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    @property
    def is_xla(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    @property
    def is_xpu(input) -> builtins.bool:
        """Return False, because ctensor has no tensors of this kind."""
    def isclose(
        self, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ...
    ) -> Tensor:
        """Test `abs(input - other) <= atol + rtol * abs(other)` element-wise. With `equal_nan`, NaN equals NaN."""
    def isfinite(self) -> Tensor:
        """Test whether each element is neither NaN nor infinite."""
    def isinf(self) -> Tensor:
        """Test each element for positive or negative infinity."""
    def isnan(self) -> Tensor:
        """Test each element for NaN."""
    def isneginf(self) -> Tensor:
        """Test each element for negative infinity."""
    def isposinf(self) -> Tensor:
        """Test each element for positive infinity."""
    def isreal(self) -> Tensor:
        """Test whether the imaginary part of each element is 0."""
    def istft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = ...,
        win_length: builtins.int | None = ...,
        window: Tensor | None = ...,
        center: builtins.bool = ...,
        normalized: builtins.bool = ...,
        onesided: builtins.bool | None = ...,
        length: builtins.int | None = ...,
        return_complex: builtins.bool = ...,
    ) -> Tensor:
        """Return the least-squares inverse of `stft`, whose parameters these are.

        `input` is complex, of shape [..., frequencies, frames]. The signal is truncated or zero-padded to `length` samples,
        and is real unless `return_complex` is True. Every sample must lie under a nonzero part of some frame's window."""
    def item(self) -> Any:
        """Return the value of a one-element tensor as a Python scalar.

        Example:
            >>> ctensor.tensor([2.5]).item()
            2.5"""
    def kron(self, other: Tensor) -> Tensor:
        """Return the Kronecker product: the block tensor that holds `other` times each element of `input`."""
    def kthvalue(
        self,
        k: Index,
        dim: Index = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: Index = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the `k`th smallest value along `dim` and its index. `k` starts at 1."""
    def lcm(self, other: Operand) -> Tensor:
        """Return the element-wise least common multiple."""
    def lcm_(self, other: Operand) -> Self:
        """Apply `lcm` in place."""
    def ldexp(self, other: Tensor) -> Tensor:
        """Return `input * 2 ** other`."""
    def ldexp_(self, other: Tensor) -> Self:
        """Apply `ldexp` in place."""
    def le(self, other: Operand) -> Tensor:
        """Return `input <= other`, element-wise."""
    def le_(self, other: Operand) -> Self:
        """Apply `le` in place."""
    def lerp(self, end: Tensor, weight: Operand) -> Tensor:
        """Return the linear interpolation `input + weight * (end - input)`, exact for weights 0 and 1."""
    def lerp_(self, end: Tensor, weight: Operand) -> Self:
        """Apply `lerp` in place."""
    def less(self, other: Operand) -> Tensor:
        """Return `input < other`, element-wise."""
    def less_(self, other: Operand) -> Self:
        """Apply `lt` in place."""
    def less_equal(self, other: Operand) -> Tensor:
        """Return `input <= other`, element-wise."""
    def less_equal_(self, other: Operand) -> Self:
        """Apply `le` in place."""
    def lgamma(self) -> Tensor:
        """Return `log(abs(gamma(input)))`, element-wise."""
    def lgamma_(self) -> Self:
        """Apply `lgamma` in place."""
    def log(self) -> Tensor:
        """Return the natural logarithm of each element."""
    def log10(self) -> Tensor:
        """Return the base-10 logarithm of each element."""
    def log10_(self) -> Self:
        """Apply `log10` in place."""
    def log1p(self) -> Tensor:
        """Return `log(1 + input)`, accurate near zero."""
    def log1p_(self) -> Self:
        """Apply `log1p` in place."""
    def log2(self) -> Tensor:
        """Return the base-2 logarithm of each element."""
    def log2_(self) -> Self:
        """Apply `log2` in place."""
    def log_(self) -> Self:
        """Apply `log` in place."""
    def log_normal_(
        self, mean: builtins.float = ..., std: builtins.float = ..., *, generator: Generator | None = ...
    ) -> Tensor:
        """Fill the tensor with log-normal samples. `mean` and `std` describe the underlying normal distribution."""
    def log_softmax(self, dim: Index, dtype: DType | None = ...) -> Tensor:
        """Return `log(softmax(input, dim))`, computed without intermediate underflow."""
    def logaddexp(self, other: Operand) -> Tensor:
        """Return `log(exp(input) + exp(other))`, without intermediate overflow."""
    def logaddexp2(self, other: Tensor) -> Tensor:
        """Return `log2(2 ** input + 2 ** other)`, without intermediate overflow."""
    def logaddexp_(self, other: Operand) -> Self:
        """Apply `logaddexp` in place."""
    def logcumsumexp(self, dim: builtins.int) -> Tensor:
        """Return `log(cumsum(exp(input), dim))`, without intermediate overflow."""
    def logdet(self) -> Tensor:
        """Return the natural logarithm of each determinant, which is NaN where a real determinant is negative."""
    def logical_and(self, other: Operand) -> Tensor:
        """Return the element-wise logical AND. Nonzero elements are true."""
    def logical_and_(self, other: Operand) -> Self:
        """Apply `logical_and` in place."""
    def logical_not(self) -> Tensor:
        """Return the element-wise logical NOT. Nonzero elements are true."""
    def logical_not_(self) -> Self:
        """Apply `logical_not` in place."""
    def logical_or(self, other: Operand) -> Tensor:
        """Return the element-wise logical OR. Nonzero elements are true."""
    def logical_or_(self, other: Operand) -> Self:
        """Apply `logical_or` in place."""
    def logical_xor(self, other: Operand) -> Tensor:
        """Return the element-wise logical XOR. Nonzero elements are true."""
    def logical_xor_(self, other: Operand) -> Self:
        """Apply `logical_xor` in place."""
    def logit(self, eps: builtins.float | None = ...) -> Tensor:
        """Return `log(input / (1 - input))`. If `eps` is passed, clamp `input` to [eps, 1 - eps] first."""
    def logit_(self, eps: builtins.float | None = ...) -> Self:
        """Apply `logit` in place."""
    def logsumexp(self, dim: Dims, keepdim: builtins.bool = ..., *, keepdims: builtins.bool = ...) -> Tensor:
        """Return `log(sum(exp(input)))` over `dim`, computed without intermediate overflow."""
    def long(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to int64."""
    def lt(self, other: Operand) -> Tensor:
        """Return `input < other`, element-wise."""
    def lt_(self, other: Operand) -> Self:
        """Apply `lt` in place."""
    def lu(self, pivot: builtins.bool = ..., get_infos: builtins.bool = ...) -> tuple[Tensor, ...]:
        """Return the packed factors and the pivots of `linalg.lu_factor_ex`, and with `get_infos` its status too."""
    def lu_solve(self, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
        """Solve `A @ X = input` for X, given the results of `linalg.lu_factor(A)`."""
    @property
    def mH(self) -> Tensor:
        """Return the conjugate transpose of the last two dimensions."""
    @property
    def mT(self) -> Tensor:
        """Return a view with the last two dimensions swapped."""
    def map_(self, tensor: Tensor, callable: Any) -> Tensor:
        """Replace each element `x` with `callable(x, y)`, where `y` is from `tensor`, broadcast. See `apply_`."""
    def masked_fill(self, mask: Operand, value: Operand) -> Tensor:
        """Replace the elements where `mask` is true with `value`.

        `value` is converted to the dtype of `input`. The out-of-place result is contiguous.

        Example:
            >>> x = ctensor.tensor([1, 2, 3])
            >>> x.masked_fill(x > 1, 0)
            tensor([1, 0, 0])"""
    def masked_fill_(self, mask: Operand, value: Operand) -> Self:
        """Apply `masked_fill` in place."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """Return a copy of `input`, broadcast with `mask`, with `masked_scatter_` applied."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """Replace the elements where `mask` is true with consecutive elements of `source`."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """Return a vector of the elements of `input` where `mask` is true, after broadcasting both."""
    def matmul(self, other: Operand) -> Tensor:
        """Return the matrix product of `input` and `other`, broadcasting the batch dimensions.

        A 1-D `input` is treated as a row and a 1-D `other` as a column; that dimension is removed from the result.

        Example:
            >>> ctensor.tensor([[1, 2], [3, 4]]) @ ctensor.tensor([1, 1])
            tensor([3, 7])"""
    def matrix_exp(self) -> Tensor:
        """Return the exponential of each square matrix."""
    def matrix_power(self, n: builtins.int) -> Tensor:
        """Raise each square matrix to the integer power `n`."""
    def max(
        self,
        dim: Any = ...,
        keepdim: builtins.bool = ...,
        *,
        other: Tensor | None = ...,
        axis: Any = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the maximum of all elements, or its values and indices along `dim`.

        With a second tensor `other`, return the element-wise `maximum`. NaN propagates.

        Example:
            >>> values, indices = ctensor.tensor([[1, 5], [4, 2]]).max(dim=1)
            >>> values
            tensor([5, 4])"""
    def maximum(self, other: Operand) -> Tensor:
        """Return the element-wise maximum of `input` and `other`. NaN propagates."""
    def maximum_(self, other: Operand) -> Self:
        """Apply `maximum` in place."""
    def mean(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        dtype: DType | None = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the arithmetic mean over `dim`, or over all elements.

        Integer input requires a floating-point `dtype`. `keepdim` retains the reduced dimensions with size 1.

        Example:
            >>> ctensor.tensor([[1.0, 3.0], [5.0, 7.0]]).mean(dim=1)
            tensor([2., 6.])"""
    def median(
        self,
        dim: builtins.int | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: builtins.int | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the median, or with `dim` the values and indices along it. NaN propagates.

        The median of an even number of elements is the lower of the two middle values."""
    def min(
        self,
        dim: Any = ...,
        keepdim: builtins.bool = ...,
        *,
        other: Tensor | None = ...,
        axis: Any = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the minimum of all elements, or its values and indices along `dim`.

        With a second tensor `other`, return the element-wise `minimum`. NaN propagates.

        Example:
            >>> values, indices = ctensor.tensor([[1, 5], [4, 2]]).min(dim=1)
            >>> values
            tensor([1, 2])"""
    def minimum(self, other: Operand) -> Tensor:
        """Return the element-wise minimum of `input` and `other`. NaN propagates."""
    def minimum_(self, other: Operand) -> Self:
        """Apply `minimum` in place."""
    def mm(self, mat2: Tensor) -> Tensor:
        """Return the product of two matrices, without broadcasting."""
    def mode(
        self,
        dim: builtins.int = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: builtins.int = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the most frequent value along `dim`, the smallest if there are ties, and its last index."""
    def moveaxis(self, source: Dims, destination: Dims) -> Tensor:
        """Return a view with the dimensions `source` moved to `destination`. The others keep their order."""
    def movedim(self, source: Dims, destination: Dims) -> Tensor:
        """Return a view with the dimensions `source` moved to `destination`. The others keep their order."""
    def msort(self) -> Tensor:
        """Return the values of `input`, sorted along dimension 0."""
    def mul(self, other: Operand) -> Tensor:
        """Return `input * other`, element-wise."""
    def mul_(self, other: Operand) -> Self:
        """Apply `mul` in place."""
    def multinomial(
        self, num_samples: builtins.int, replacement: builtins.bool = ..., *, generator: Generator | None = ...
    ) -> Tensor:
        """Sample `num_samples` indices from a vector of weights, or from each row of a matrix of weights.

        The weights need not sum to 1. Without `replacement`, an index occurs at most once in each row."""
    def multiply(self, other: Operand) -> Tensor:
        """Return `input * other`, element-wise."""
    def multiply_(self, other: Operand) -> Self:
        """Apply `mul` in place."""
    def mv(self, vec: Tensor) -> Tensor:
        """Return the product of a matrix and a vector."""
    def mvlgamma(self, p: builtins.int) -> Tensor:
        """Return the logarithm of the multivariate gamma function of dimension `p`, defined for `input > (p - 1) / 2`."""
    def mvlgamma_(self, p: builtins.int) -> Self:
        """Apply `mvlgamma` in place."""
    def nan_to_num(
        self, nan: builtins.float | None = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ...
    ) -> Tensor:
        """Replace NaN with `nan`, and the infinities with `posinf` and `neginf`.

        The defaults are 0 and the maximum and minimum finite values of the dtype."""
    def nan_to_num_(
        self, nan: builtins.float | None = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ...
    ) -> Self:
        """Apply `nan_to_num` in place."""
    def nanmean(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        dtype: DType | None = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the mean of the non-NaN elements over `dim`, or over all elements."""
    def nanmedian(
        self,
        dim: builtins.int | None = ...,
        keepdim: builtins.bool = ...,
        *,
        axis: builtins.int | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Any:
        """Return the median, or with `dim` the values and indices along it. NaN is ignored.

        The median of an even number of elements is the lower of the two middle values."""
    def nanquantile(
        self,
        q: builtins.float | Tensor,
        dim: builtins.int | None = ...,
        keepdim: builtins.bool = ...,
        *,
        interpolation: str = ...,
        axis: builtins.int | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the quantiles `q` along `dim`, or of all elements. NaN is ignored.

        `interpolation` is 'linear', 'lower', 'higher', 'midpoint' or 'nearest'."""
    def nansum(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        dtype: DType | None = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the sum over `dim`, or over all elements, treating NaN as 0."""
    def narrow(self, dim: Index, start: Index, length: Index) -> Tensor:
        """Return a view of the indices [`start`, `start + length`) along `dim`."""
    def narrow_copy(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """Return a contiguous copy of `input.narrow(dim, start, length)`."""
    def ndimension(self) -> builtins.int:
        """Return the number of dimensions."""
    def ne(self, other: Operand) -> Tensor:
        """Return `input != other`, element-wise."""
    def ne_(self, other: Operand) -> Self:
        """Apply `ne` in place."""
    def neg(self) -> Tensor:
        """Negate each element."""
    def neg_(self) -> Self:
        """Apply `neg` in place."""
    def negative(self) -> Tensor:
        """Negate each element."""
    def negative_(self) -> Self:
        """Apply `neg` in place."""
    def nelement(self) -> builtins.int:
        """Return the number of elements."""
    def new(self, *args: Any, device: DeviceLike | None = ...) -> Tensor:
        """Create a tensor as `Tensor(*args)` does, with the dtype of this tensor and by default on its device."""
    def new_empty(self, *size: Shape | DType | DeviceLike | TensorOptions, **options: Any) -> Tensor:
        """Create a tensor of uninitialized values, by default with this tensor's dtype and device."""
    def new_empty_strided(
        self, size: Shape, stride: Shape, *trailing: DType | Device | str | TensorOptions, **options: Any
    ) -> Tensor:
        """Create an uninitialized tensor with `size` and `stride`, by default with this tensor's dtype and device."""
    def new_full(
        self, size: Shape, fill_value: Operand, *trailing: DType | Device | str | TensorOptions, **options: Any
    ) -> Tensor:
        """Create a tensor of shape `size` filled with `fill_value`, by default with this tensor's dtype and device."""
    def new_ones(self, *size: Shape | DType | DeviceLike | TensorOptions, **options: Any) -> Tensor:
        """Create a tensor of ones, by default with this tensor's dtype and device."""
    def new_tensor(self, data: Any, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
        """Create a tensor from a copy of `data`, by default with the dtype and device of this tensor."""
    def new_zeros(self, *size: Shape | DType | DeviceLike | TensorOptions, **options: Any) -> Tensor:
        """Create a tensor of zeros, by default with this tensor's dtype and device."""
    def nextafter(self, other: Tensor) -> Tensor:
        """Return the next floating-point value after `input` in the direction of `other`."""
    def nextafter_(self, other: Tensor) -> Self:
        """Apply `nextafter` in place."""
    def nonzero(self, *, as_tuple: builtins.bool = ...) -> Any:
        """Return the indices of the nonzero elements: one row each, or with `as_tuple` one vector per dimension."""
    def nonzero_static(self, *, size: builtins.int, fill_value: builtins.int = ...) -> Tensor:
        """Return the first `size` rows of `nonzero(input)`. If there are fewer, the others hold `fill_value`."""
    def norm(
        self,
        p: builtins.float | str | None = ...,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        dtype: DType | None = ...,
        *,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the vector norm of order `p` over `dim`, or over all elements.

        `p="fro"` is the Frobenius norm, and `p="nuc"` the sum of the singular values."""
    def normal_(
        self, mean: builtins.float = ..., std: builtins.float = ..., *, generator: Generator | None = ...
    ) -> Tensor:
        """Fill the tensor with normal samples with the given `mean` and standard deviation `std`."""
    def not_equal(self, other: Operand) -> Tensor:
        """Return `input != other`, element-wise."""
    def not_equal_(self, other: Operand) -> Self:
        """Apply `ne` in place."""
    def numel(self) -> builtins.int:
        """Return the number of elements."""
    def numpy(self, *, force: builtins.bool = ...) -> Any:
        """Return an ndarray that shares the tensor's memory, or a read-only copy of a CUDA tensor.

        `force` accepts a tensor that requires grad, and makes the copy of a CUDA tensor writable.

        Example:
            >>> ctensor.tensor([1.0, 2.0]).numpy()
            array([1., 2.], dtype=float32)"""
    def options(self) -> TensorOptions:
        """Return the dtype, layout and device as TensorOptions. As in libtorch, `requires_grad` is left unset."""
    def orgqr(self, input2: Tensor) -> Tensor:
        """Return `linalg.householder_product(input, input2)`."""
    def ormqr(
        self, input2: Tensor, input3: Tensor, left: builtins.bool = ..., transpose: builtins.bool = ...
    ) -> Tensor:
        """Return `Q @ input3`, or `input3 @ Q` if `left` is False, for the square Q of `input, input2 = geqrf(A)`.

        With `transpose`, `Q.mH` replaces Q."""
    def outer(self, vec2: Tensor) -> Tensor:
        """Return the outer product of the vectors `input` and `vec2`."""
    def permute(self, *order: Dims, dims: Dims | None = ...) -> Tensor:
        """Return a view whose dimension `i` is dimension `dims[i]` of `input`.

        Example:
            >>> ctensor.zeros(2, 3, 4).permute(2, 0, 1).shape
            ctensor.Size([4, 2, 3])"""
    def pin_memory(self) -> Tensor:
        """Return the tensor in pinned (page-locked) memory, which allows asynchronous copies to and from a GPU."""
    def pinverse(self, rcond: builtins.float = ...) -> Tensor:
        """Return the Moore-Penrose pseudoinverse of each matrix.

        Singular values up to `rcond` times the largest are treated as zero."""
    def polygamma(self, n: builtins.int) -> Tensor:
        """Return the `n`th derivative of `digamma` at each element."""
    def polygamma_(self, n: builtins.int) -> Self:
        """Apply `polygamma` in place."""
    def positive(self) -> Tensor:
        """Return `input` itself."""
    def pow(self, exponent: Operand) -> Tensor:
        """Raise `input` to the power `exponent`, element-wise."""
    def pow_(self, exponent: Operand) -> Self:
        """Apply `pow` in place."""
    def prelu(self, weight: Tensor) -> Tensor:
        """Return `leaky_relu` with the slopes in `weight`: one for all elements, or one per channel (dimension 1)."""
    def prod(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        dtype: DType | None = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the product over `dim`, or over all elements. `dtype` defaults to int64 for bool and integer input."""
    def put(self, index: Tensor, source: Tensor, accumulate: builtins.bool = ...) -> Tensor:
        """Return a copy of `input` with `source` written, or with `accumulate` added, at the flat indices `index`."""
    def put_(self, index: Tensor, source: Tensor, accumulate: builtins.bool = ...) -> Tensor:
        """Write `source` at the flat indices `index`, or with `accumulate` add it there."""
    def qr(self, some: builtins.bool = ...) -> Any:
        """Return `linalg.qr(input)`, reduced if `some` is True and complete otherwise."""
    def quantile(
        self,
        q: builtins.float | Tensor,
        dim: builtins.int | None = ...,
        keepdim: builtins.bool = ...,
        *,
        interpolation: str = ...,
        axis: builtins.int | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the quantiles `q` along `dim`, or of all elements. NaN propagates.

        `interpolation` is 'linear', 'lower', 'higher', 'midpoint' or 'nearest'."""
    def rad2deg(self) -> Tensor:
        """Convert angles from radians to degrees."""
    def rad2deg_(self) -> Self:
        """Apply `rad2deg` in place."""
    def random_(self, *bounds: Any, generator: Generator | None = ..., **keyword_bounds: Any) -> Tensor:
        """Fill the tensor with uniform random integers in [`from`, `to`).

        The signature is `random_(from=0, to=None)`, and a single argument is `to`. Without `to`, the range extends
        through the largest integer up to which the dtype is exact."""
    def ravel(self) -> Tensor:
        """Return the elements as a contiguous vector."""
    @property
    def real(self) -> Tensor:
        """Return a view of the real part. A real tensor is returned unchanged."""
    @real.setter
    def real(self, value: Any) -> None: ...
    def reciprocal(self) -> Tensor:
        """Return `1 / input`, element-wise."""
    def reciprocal_(self) -> Self:
        """Apply `reciprocal` in place."""
    def record_stream(self, stream: Any) -> None:
        """Prevent reuse of the tensor's memory until the work on `stream` completes.

        This is needed only for kernels that other libraries launch."""
    def register_hook(self, hook: Any) -> RemovableHandle:
        """Register `hook(grad)` to run on each gradient of the tensor's current values.

        If the hook returns a tensor, it replaces the gradient. The returned handle removes the hook."""
    def register_post_accumulate_grad_hook(self, hook: Any) -> RemovableHandle:
        """Register `hook(tensor)` to run after `backward` has updated this leaf's `grad`."""
    def relu(self) -> Tensor:
        """Return `max(input, 0)`, element-wise."""
    def relu_(self) -> Self:
        """Apply `relu` in place."""
    def remainder(self, other: Operand) -> Tensor:
        """Return the remainder of `input / other`, with the sign of `other`."""
    def remainder_(self, other: Operand) -> Self:
        """Apply `remainder` in place."""
    def renorm(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Tensor:
        """Rescale each slice along `dim` whose `p`-norm exceeds `maxnorm`, so that its norm is `maxnorm`."""
    def renorm_(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Self:
        """Apply `renorm` in place."""
    def repeat(self, *sizes: Shape, repeats: Shape | None = ...) -> Tensor:
        """Tile the tensor `repeats[d]` times along each dimension `d`. Extra counts add leading dimensions."""
    def repeat_interleave(
        self,
        repeats: Integer | Tensor | None = ...,
        dim: Integer | None = ...,
        *,
        output_size: Integer | None = ...,
        axis: Integer | None = ...,
    ) -> Tensor:
        """Repeat each slice along `dim`, or each element of the flattened tensor, `repeats` times consecutively.

        `repeats` is one count, or a vector with a count for each slice. Given only a tensor of counts, return each index
        `i` repeated `counts[i]` times. `output_size`, if given, must equal the sum of the counts."""
    @property
    def requires_grad(input) -> builtins.bool:
        """Return whether autograd records the operations on this tensor."""
    @requires_grad.setter
    def requires_grad(self, value: Any) -> None: ...
    def requires_grad_(input, requires_grad: builtins.bool = ...) -> Tensor:
        """Set whether autograd records the operations on this leaf tensor, and return the tensor."""
    def reshape(self, *sizes: Shape, shape: Shape | None = ...) -> Tensor:
        """Return the elements in a new shape, as a view if possible and otherwise as a copy.

        One size may be -1 to infer it.

        Example:
            >>> ctensor.arange(6).reshape(3, 2).tolist()
            [[0, 1], [2, 3], [4, 5]]"""
    def reshape_as(self, other: Tensor) -> Tensor:
        """Reshape the tensor to the shape of `other`."""
    def resize_(self, *sizes: Shape, size: Shape | None = ..., memory_format: MemoryFormat | None = ...) -> Tensor:
        """Change the shape in place, growing the storage if necessary. New elements are uninitialized."""
    def resize_as_(self, other: Tensor, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Resize the tensor in place to the shape of `other`."""
    def resolve_conj(self) -> Tensor:
        """Return a copy of a conjugate view, and any other `input` itself."""
    def resolve_neg(self) -> Tensor:
        """Return a copy of the imaginary part of a conjugate view, and any other `input` itself."""
    def retain_grad(self) -> None:
        """Make `backward` accumulate into the `grad` of this non-leaf tensor."""
    @property
    def retains_grad(input) -> builtins.bool:
        """Return whether `retain_grad` is in effect for this tensor."""
    def roll(self, shifts: Dims, dims: Dims | None = ...) -> Tensor:
        """Return a copy shifted cyclically by `shifts` along `dims`. Without `dims`, shift the flattened tensor."""
    def rot90(self, k: Integer = ..., dims: Dims = ...) -> Tensor:
        """Return a copy rotated by `k` times 90 degrees, from the first of `dims` toward the second."""
    def round(self, decimals: Index = ...) -> Tensor:
        """Round each element to `decimals` decimal places, with ties to even."""
    def round_(self, decimals: Index = ...) -> Self:
        """Apply `round` in place."""
    def rsqrt(self) -> Tensor:
        """Return `1 / sqrt(input)`, element-wise."""
    def rsqrt_(self) -> Self:
        """Apply `rsqrt` in place."""
    def scatter(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Operand | None = ...,
        *,
        value: Number | None = ...,
        reduce: str | None = ...,
    ) -> Tensor:
        """Copy `input`, then write `src`, or the scalar `value`, at `index` along `dim`.

        For a matrix and `dim=1`, `input[i][index[i][j]] = src[i][j]`. With `reduce` set to "add" or "multiply", combine
        with the existing element instead."""
    def scatter_(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Operand | None = ...,
        *,
        value: Number | None = ...,
        reduce: str | None = ...,
    ) -> Tensor:
        """Write `src`, or the scalar `value`, at `index` along `dim`.

        For a matrix and `dim=1`, `input[i][index[i][j]] = src[i][j]`. With `reduce` set to "add" or "multiply", combine
        with the existing element instead."""
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """Copy `input`, then add `src` at `index` along `dim`, once for each occurrence of an index."""
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """Add `src` at `index` along `dim`, once for each occurrence of an index."""
    def scatter_reduce(
        self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = ...
    ) -> Tensor:
        """Reduce `src` into a copy of `input` at `index` along `dim`.

        `reduce` is "sum", "prod", "mean", "amax" or "amin". If `include_self` is false, the indexed elements of `input`
        are excluded from the reduction."""
    def scatter_reduce_(
        self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = ...
    ) -> Tensor:
        """Apply `scatter_reduce` in place."""
    def select(self, dim: Index, index: Index) -> Tensor:
        """Return a view of the slice at `index` along `dim`, with that dimension removed."""
    def select_scatter(self, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
        """Return a copy of `input` in which `select(dim, index)` is replaced with `src`."""
    def set_(
        self, source: Any = ..., storage_offset: Index = ..., size: Shape | None = ..., stride: Shape | None = ...
    ) -> Tensor:
        """Make the tensor use the memory of `source`, a storage or a tensor. With no `source`, make it empty.

        `storage_offset`, `size` and `stride` give the new geometry, in elements."""
    def sgn(self) -> Tensor:
        """Return `input / abs(input)`, or 0 where `input` is 0."""
    def sgn_(self) -> Self:
        """Apply `sgn` in place."""
    def share_memory_(self) -> Tensor:
        """Move the storage to memory that `multiprocessing` sends without a copy. It can then no longer be resized."""
    def short(self, *, memory_format: MemoryFormat | None = ...) -> Tensor:
        """Convert the tensor to int16."""
    def sigmoid(self) -> Tensor:
        """Return the logistic function `1 / (1 + exp(-input))`."""
    def sigmoid_(self) -> Self:
        """Apply `sigmoid` in place."""
    def sign(self) -> Tensor:
        """Return the sign of each element: -1, 0 or 1."""
    def sign_(self) -> Self:
        """Apply `sign` in place."""
    def signbit(self) -> Tensor:
        """Test whether the sign bit of each element is set, as in -0.0."""
    def sin(self) -> Tensor:
        """Return the sine of each element."""
    def sin_(self) -> Self:
        """Apply `sin` in place."""
    def sinc(self) -> Tensor:
        """Return `sin(pi * input) / (pi * input)`, or 1 where `input` is 0."""
    def sinc_(self) -> Self:
        """Apply `sinc` in place."""
    def sinh(self) -> Tensor:
        """Return the hyperbolic sine of each element."""
    def sinh_(self) -> Self:
        """Apply `sinh` in place."""
    def size(self, dim: Integer | None = ..., *, axis: Integer | None = ...) -> Any:
        """Return the shape, or the size of dimension `dim`."""
    def slice_scatter(
        self,
        src: Tensor,
        dim: builtins.int = ...,
        start: builtins.int | None = ...,
        end: builtins.int | None = ...,
        step: builtins.int = ...,
        *,
        axis: builtins.int = ...,
    ) -> Tensor:
        """Return a copy of `input` in which the slice `start:end:step` along `dim` is replaced with `src`."""
    def slogdet(self) -> Any:
        """Return the sign of each determinant and the natural logarithm of its absolute value."""
    def softmax(self, dim: Index, dtype: DType | None = ...) -> Tensor:
        """Return `exp(input)`, normalized to sum to 1 along `dim`. If `dtype` is passed, cast `input` to it first.

        Example:
            >>> ctensor.tensor([1.0, 2.0]).softmax(dim=0)
            tensor([0.2689, 0.7311])"""
    def sort(self, dim: Index = ..., descending: builtins.bool = ..., stable: Any = ..., *, axis: Index = ...) -> Any:
        """Sort along `dim`, and return the values and their original indices.

        The sort is stable whatever `stable` is. NaN compares greater than every other value.

        Example:
            >>> values, indices = ctensor.tensor([30, 10, 20]).sort()
            >>> values, indices
            (tensor([10, 20, 30]), tensor([1, 2, 0]))"""
    def sparse_dim(self) -> builtins.int:
        """Return the number of sparse dimensions, which is 0 for a strided tensor."""
    def sparse_mask(self, mask: Tensor) -> Tensor:
        """Return a sparse tensor with this tensor's elements at the indices of the sparse tensor `mask`."""
    def split(
        self,
        split_size_or_sections: Shape | None = ...,
        dim: Index = ...,
        *,
        split_size: Shape | None = ...,
        axis: Index = ...,
    ) -> tuple[Tensor, ...]:
        """Split `input` along `dim` into views of one size, or of each size in a list.

        With one size, the last view is smaller if that size does not divide the dimension.

        Example:
            >>> ctensor.arange(5).split(2)
            (tensor([0, 1]), tensor([2, 3]), tensor([4]))"""
    def split_with_sizes(
        self, split_sizes: Shape, dim: builtins.int = ..., *, axis: builtins.int = ...
    ) -> tuple[Tensor, ...]:
        """Split `input` along `dim` into views with the sizes `split_sizes`."""
    def sqrt(self) -> Tensor:
        """Return the square root of each element."""
    def sqrt_(self) -> Self:
        """Apply `sqrt` in place."""
    def square(self) -> Tensor:
        """Return the square of each element."""
    def square_(self) -> Self:
        """Apply `square` in place."""
    def squeeze(self, *dims: Dims, dim: Dims | None = ..., axis: Dims | None = ...) -> Tensor:
        """Return a view without the dimensions of size 1: all of them, or those listed in `dim`.

        Example:
            >>> ctensor.zeros(1, 3, 1).squeeze(0).shape
            ctensor.Size([3, 1])"""
    def squeeze_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `squeeze` in place."""
    def std(
        self,
        dim: Dims | None = ...,
        unbiased: Any = ...,
        keepdim: builtins.bool = ...,
        *,
        correction: Any = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the standard deviation over `dim`, or over all elements.

        The variance has the divisor n - `correction`, which defaults to 1. `unbiased=False` means `correction=0`."""
    def stft(
        self,
        n_fft: builtins.int,
        hop_length: builtins.int | None = ...,
        win_length: builtins.int | None = ...,
        window: Tensor | None = ...,
        center: builtins.bool = ...,
        pad_mode: str = ...,
        normalized: builtins.bool = ...,
        onesided: builtins.bool | None = ...,
        return_complex: builtins.bool | None = ...,
    ) -> Tensor:
        """Return the short-time Fourier transform, of shape [..., frequencies, frames].

        Frames of `n_fft` samples start every `hop_length` (default `n_fft // 4`) samples, and are multiplied by `window`,
        zero-padded from `win_length`. `center` pads the signal by `n_fft // 2` at both ends with `pad_mode`. `normalized`
        divides by `sqrt(n_fft)`. `onesided`, the default for real input, omits the negative frequencies. With
        `return_complex=False`, a last dimension of size 2 holds the real and imaginary parts."""
    def storage(self) -> TypedStorage:
        """Return the whole underlying storage, as elements of the tensor's dtype."""
    def storage_offset(self) -> builtins.int:
        """Return the offset of the first element in the storage, in elements."""
    def stride(self, dim: Integer | None = ..., *, axis: Integer | None = ...) -> Any:
        """Return the strides in elements, or the stride of dimension `dim`."""
    def sub(self, other: Operand, *, alpha: Number = ...) -> Tensor:
        """Return `input - alpha * other`, with broadcasting and type promotion."""
    def sub_(self, other: Operand, *, alpha: Number = ...) -> Self:
        """Apply `sub` in place."""
    def subtract(self, other: Operand, *, alpha: Number = ...) -> Tensor:
        """Return `input - alpha * other`, with broadcasting and type promotion."""
    def subtract_(self, other: Operand, *, alpha: Number = ...) -> Self:
        """Apply `sub` in place."""
    def sum(
        self,
        dim: Dims | None = ...,
        keepdim: builtins.bool = ...,
        *,
        dtype: DType | None = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the sum over `dim`, or over all elements.

        `keepdim` retains the reduced dimensions with size 1. `dtype` defaults to int64 for bool and integer input.

        Example:
            >>> ctensor.tensor([[1, 2], [3, 4]]).sum(dim=0)
            tensor([4, 6])"""
    def sum_to_size(self, *sizes: Shape, size: Shape | None = ...) -> Tensor:
        """Sum `input` to the shape `size`, which must broadcast to `input.shape`."""
    def svd(self, some: builtins.bool = ..., compute_uv: builtins.bool = ...) -> Any:
        """Return the singular value decomposition (U, S, V) of each matrix.

        Unlike `linalg.svd`, it returns V and not its conjugate transpose. `some` selects the reduced decomposition.
        With `compute_uv=False`, U and V are square matrices of zeros."""
    def swapaxes(self, dim0: Index, dim1: Index) -> Tensor:
        """Return a view with dimensions `dim0` and `dim1` swapped.

        Example:
            >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
            ctensor.Size([4, 3, 2])"""
    def swapaxes_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `transpose` in place."""
    def swapdims(self, dim0: Index, dim1: Index) -> Tensor:
        """Return a view with dimensions `dim0` and `dim1` swapped.

        Example:
            >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
            ctensor.Size([4, 3, 2])"""
    def swapdims_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `transpose` in place."""
    def t(self) -> Tensor:
        """Return a transposed view of a matrix. A 0-d or 1-d tensor keeps its shape."""
    def t_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `t` in place."""
    def take(self, index: Tensor) -> Tensor:
        """Return the elements of the flattened `input` at `index`, in the shape of `index`."""
    def take_along_dim(
        self, indices: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...
    ) -> Tensor:
        """Gather `input` at `indices` along `dim`, broadcasting the other dimensions.

        Indices may be negative. If `dim` is None, both tensors are flattened."""
    def tan(self) -> Tensor:
        """Return the tangent of each element."""
    def tan_(self) -> Self:
        """Apply `tan` in place."""
    def tanh(self) -> Tensor:
        """Return the hyperbolic tangent of each element."""
    def tanh_(self) -> Self:
        """Apply `tanh` in place."""
    def tensor_split(
        self,
        tensor_indices_or_sections: Shape | Tensor | None = ...,
        dim: builtins.int = ...,
        *,
        sections: builtins.int | None = ...,
        indices: Shape | None = ...,
        axis: builtins.int = ...,
    ) -> tuple[Tensor, ...]:
        """Split `input` along `dim` into views: a number of nearly equal `sections`, or at the given `indices`."""
    def tile(self, *counts: Shape, dims: Shape | None = ...) -> Tensor:
        """Tile `input` `dims[d]` times along each dimension `d`. Missing leading counts are 1."""
    def to(
        self,
        *targets: Any,
        device: DeviceLike | None = ...,
        dtype: DType | None = ...,
        non_blocking: builtins.bool = ...,
        copy: builtins.bool = ...,
        memory_format: MemoryFormat | None = ...,
    ) -> Tensor:
        """Convert the tensor to a device, a dtype, or those of another tensor or of a TensorOptions.

        The tensor itself is returned if no conversion is needed, unless `copy` is true. With `non_blocking`, a copy
        between a GPU and pinned memory is asynchronous, and the next host access to that memory waits for it.

        Example:
            >>> ctensor.tensor([1, 2]).to(ctensor.float64)
            tensor([1., 2.], dtype=ctensor.float64)"""
    def to_dense(self, dtype: DType | None = ...) -> Tensor:
        """Convert the tensor to the strided layout. A strided tensor is returned without a copy."""
    def to_device(self, device: DeviceLike, /, *, stream: Any = ...) -> Tensor:
        """Return the tensor on `device`. This is the array API's name for `to(device)`."""
    def to_sparse(self, sparse_dim: builtins.int | None = ..., *, layout: Layout | None = ...) -> Tensor:
        """Convert the tensor to the sparse COO layout. Dimensions after the first `sparse_dim` stay dense."""
    def to_sparse_coo(self, sparse_dim: builtins.int | None = ..., *, layout: Layout | None = ...) -> Tensor:
        """Convert the tensor to the sparse COO layout. Dimensions after the first `sparse_dim` stay dense."""
    def tobytes(self) -> bytes:
        """Return the bytes of the elements, in row-major order."""
    def tolist(self) -> Any:
        """Return the elements as nested lists of Python scalars, or as one scalar for a 0-d tensor.

        Example:
            >>> ctensor.eye(2).tolist()
            [[1.0, 0.0], [0.0, 1.0]]"""
    def topk(
        self,
        k: Index,
        dim: Index = ...,
        largest: builtins.bool = ...,
        sorted: builtins.bool = ...,
        *,
        axis: Index = ...,
    ) -> Any:
        """Return the `k` largest values along `dim` and their indices.

        With `largest=False`, return the smallest. The values are sorted whatever `sorted` is.

        Example:
            >>> values, indices = ctensor.tensor([3, 9, 1, 7]).topk(2)
            >>> values, indices
            (tensor([9, 7]), tensor([1, 3]))"""
    def trace(self) -> Tensor:
        """Return the sum of the main diagonal of a matrix."""
    def transpose(self, dim0: Index, dim1: Index) -> Tensor:
        """Return a view with dimensions `dim0` and `dim1` swapped.

        Example:
            >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
            ctensor.Size([4, 3, 2])"""
    def transpose_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `transpose` in place."""
    def triangular_solve(
        self, A: Tensor, upper: builtins.bool = ..., transpose: builtins.bool = ..., unitriangular: builtins.bool = ...
    ) -> Any:
        """Solve `A @ X = input`, or `A.mT @ X = input` with `transpose`, for a triangular `A`. Return X and a copy of A."""
    def tril(self, diagonal: Index = ...) -> Tensor:
        """Keep the elements of each matrix on and below a diagonal, and set the others to zero.

        `diagonal` is 0 for the main diagonal, positive above it and negative below it."""
    def tril_(self, diagonal: Index = ...) -> Self:
        """Apply `tril` in place."""
    def triu(self, diagonal: Index = ...) -> Tensor:
        """Keep the elements of each matrix on and above a diagonal, and set the others to zero.

        `diagonal` is 0 for the main diagonal, positive above it and negative below it."""
    def triu_(self, diagonal: Index = ...) -> Self:
        """Apply `triu` in place."""
    def true_divide(self, other: Operand) -> Tensor:
        """Return `input / other`. Integer operands are promoted to the default dtype."""
    def true_divide_(self, other: Operand) -> Self:
        """Apply `true_divide` in place."""
    def trunc(self) -> Tensor:
        """Round each element toward zero."""
    def trunc_(self) -> Self:
        """Apply `trunc` in place."""
    def type(self, dtype: Any = ..., non_blocking: builtins.bool = ...) -> Any:
        """Return the name of the tensor's legacy type, or convert the tensor if `dtype` is given.

        `dtype` may be a dtype, a legacy type such as `ctensor.FloatTensor`, or the name of one."""
    def type_as(self, other: Tensor) -> Tensor:
        """Convert the tensor to the dtype and device of `other`."""
    def unbind(self, dim: Index = ..., *, axis: Index = ...) -> tuple[Tensor, ...]:
        """Return a view of each slice along `dim`, with that dimension removed."""
    def unflatten(self, dim: Index, sizes: Shape) -> Tensor:
        """Return a view with dimension `dim` split into `sizes`, one of which may be -1 to infer it."""
    def unfold(self, dimension: Index, size: Index, step: Index) -> Tensor:
        """Return a view of sliding windows of `size` elements, `step` apart along `dimension`.

        A new last dimension indexes the elements of each window."""
    def uniform_(
        self,
        low: builtins.float = ...,
        /,
        to: builtins.float = ...,
        *,
        generator: Generator | None = ...,
        **bounds: builtins.float,
    ) -> Tensor:
        """Fill the tensor with uniform samples from [`low`, `to`). The keyword for `low` is `from`."""
    def unique(
        self,
        sorted: builtins.bool = ...,
        return_inverse: builtins.bool = ...,
        return_counts: builtins.bool = ...,
        dim: builtins.int | None = ...,
        *,
        axis: builtins.int | None = ...,
    ) -> Any:
        """Return the sorted unique elements, or the unique slices along `dim`.

        `return_inverse` adds the index of each input element in the result, and `return_counts` the number of occurrences
        of each unique element. The result is sorted whatever `sorted` is.

        Example:
            >>> ctensor.tensor([3, 1, 3, 2]).unique(return_counts=True)
            (tensor([1, 2, 3]), tensor([1, 1, 2]))"""
    def unique_consecutive(
        self,
        return_inverse: builtins.bool = ...,
        return_counts: builtins.bool = ...,
        dim: builtins.int | None = ...,
        *,
        axis: builtins.int | None = ...,
    ) -> Any:
        """Collapse each run of equal consecutive elements, or slices along `dim`. See `unique` for the options."""
    def unsafe_chunk(
        self, chunks: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...
    ) -> tuple[Tensor, ...]:
        """Return `chunk(input, chunks, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""
    def unsafe_split(
        self, split_size: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...
    ) -> tuple[Tensor, ...]:
        """Return `split(input, split_size, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""
    def unsqueeze(self, dim: Index) -> Tensor:
        """Return a view with a dimension of size 1 inserted at `dim`.

        Example:
            >>> ctensor.zeros(3).unsqueeze(0).shape
            ctensor.Size([1, 3])"""
    def unsqueeze_(self, *args: Any, **kwargs: Any) -> Tensor:
        """Apply `unsqueeze` in place."""
    def untyped_storage(self) -> Storage:
        """Return the underlying storage, as bytes."""
    def values(self) -> Tensor:
        """Return the values of a coalesced sparse tensor, which share its memory and its history."""
    def var(
        self,
        dim: Dims | None = ...,
        unbiased: Any = ...,
        keepdim: builtins.bool = ...,
        *,
        correction: Any = ...,
        axis: Dims | None = ...,
        keepdims: builtins.bool = ...,
    ) -> Tensor:
        """Return the variance over `dim`, or over all elements.

        The divisor is n - `correction`, which defaults to 1. `unbiased=False` is equivalent to `correction=0`."""
    def vdot(self, other: Tensor) -> Tensor:
        """Return the inner product of two vectors, with `input` conjugated."""
    def view(self, *sizes: Shape | DType, size: Shape | None = ..., dtype: DType | None = ...) -> Tensor:
        """Return a view with a new shape, in which one size may be -1 to infer it.

        Given a dtype instead, reinterpret the same bytes as that dtype. Raise RuntimeError if the strides do not allow a
        view; `reshape` copies in that case.

        Example:
            >>> ctensor.arange(6).view(2, -1).tolist()
            [[0, 1, 2], [3, 4, 5]]"""
    def view_as(self, other: Tensor) -> Tensor:
        """Return a view with the shape of `other`."""
    def vsplit(
        self, *args: Shape, sections: builtins.int | None = ..., indices: Shape | None = ...
    ) -> tuple[Tensor, ...]:
        """Split `input` along dimension 0 as `tensor_split` does. `sections` must divide the size."""
    def where(self, condition: Operand, other: Operand) -> Tensor:
        """Select this tensor where `condition` is true and `other` elsewhere."""
    def xlogy(self, other: Operand) -> Tensor:
        """Return `input * log(other)`, or 0 where `input` is 0."""
    def xlogy_(self, other: Operand) -> Self:
        """Apply `xlogy` in place."""
    def zero_(self) -> Tensor:
        """Set every element to zero."""

Version: Any
