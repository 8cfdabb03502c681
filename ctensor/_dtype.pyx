"""Dtype objects, type promotion, and conversion between Python scalars and tensor elements."""

cimport cython
from cpython.complex cimport PyComplex_FromDoubles
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport INFINITY, fabs, isfinite

from ctensor cimport _scalar as ct

from typing import Any

import numpy as np

from ctensor import _namespace
from ctensor._spec import dtypes as spec

cdef frozenset NUMPY_ATTRIBUTES = frozenset(
    "alignment byteorder char descr fields hasobject isnative metadata names ndim shape str subdtype type".split()
)
cdef object numpy_dtype = np.dtype, numpy_scalar = np.generic
cdef list numpy_dtypes = [
    None if dtype_spec.needs_ml_dtypes else np.dtype(dtype_spec.name) for dtype_spec in spec.DTYPES
]
cdef frozenset ML_DTYPE_NAMES = frozenset([dtype_spec.name for dtype_spec in spec.DTYPES if dtype_spec.needs_ml_dtypes])
cdef list dtype_hashes = [
    hash(dtype_spec.name if equivalent_dtype is None else equivalent_dtype)
    for dtype_spec, equivalent_dtype in zip(spec.DTYPES, numpy_dtypes)
]


@cython.final
cdef class DType:
    """Describe the element type of a tensor. It equals, and is accepted as, the NumPy dtype of the same name."""

    def __init__(self):
        raise TypeError("dtypes cannot be created; use ctensor.float32 or another predefined dtype")

    def __cinit__(self):
        self.itemsize, self.name, self.kind, self.format, self.real = 1, "bool", "b", b"?", self

    def __repr__(self) -> str:
        return f"{_namespace.name}.{self.name}"

    @property
    def __module__(self):
        return "ctensor"

    def __reduce__(self):
        return self.name

    def __hash__(self) -> int:
        return dtype_hashes[self.id]

    def __eq__(self, other: object) -> Any:
        if type(other) is DType:
            return self is other
        if isinstance(other, type) and (issubclass(other, numpy_scalar) or other in (bool, int, float, complex)):
            try:
                other = numpy_dtype(other)
            except TypeError:  # an abstract type, such as np.floating
                return False
        if not isinstance(other, numpy_dtype):
            return NotImplemented
        return other.name == self.name if self.name in ML_DTYPE_NAMES else other == numpy_dtypes[self.id]

    @property
    def dtype(self) -> np.dtype:
        """Return the equivalent NumPy dtype. NumPy reads this attribute, and from version 2.4 `__numpy_dtype__`."""
        if numpy_dtypes[self.id] is None:
            try:
                import ml_dtypes
            except ImportError:
                raise TypeError(
                    f"NumPy has no {self.name}; install ml_dtypes, or convert with tensor.float()"
                ) from None
            numpy_dtypes[self.id] = np.dtype(getattr(ml_dtypes, self.name))
        return numpy_dtypes[self.id]

    @property
    def __numpy_dtype__(self) -> np.dtype:
        return self.dtype

    def __getattr__(self, name: str, /) -> Any:
        if name not in NUMPY_ATTRIBUTES:
            raise AttributeError(f"a dtype has no attribute '{name}'")
        return getattr(self.dtype, name)

    def get_value_bounds(self) -> tuple[float, float]:
        """Return the lowest and highest values, which are infinite if the dtype has infinities."""
        dtype_spec = spec.DTYPES[self.id]
        return (-INFINITY, INFINITY) if dtype_spec.has_infinity else dtype_spec.finite_range

    def to_real(self) -> DType:
        """Return the dtype of the real part, which for a real dtype is the dtype itself."""
        return self.real

    def to_complex(self) -> DType:
        """Return the complex dtype that a floating-point or complex dtype promotes to."""
        if self.category < FLOATING or is_float8(self.id):
            raise RuntimeError(f"to_complex(): {self} has no complex counterpart")
        return get_dtype(promote_dtype_ids(self.id, COMPLEX64))


cdef DType create_dtype(int dtype_id, dtype_spec):
    cdef DType dtype = DType.__new__(DType)
    dtype.id, dtype.name, dtype.kind, dtype.itemsize = dtype_id, dtype_spec.name, dtype_spec.kind, dtype_spec.itemsize
    dtype.category = spec.CATEGORY[dtype_spec.kind]
    dtype.compute_id = dtype_id if dtype_spec.is_float8 else spec.DTYPES.index(dtype_spec.compute_dtype)
    dtype.format = dtype_spec.format.encode()
    dtype.is_floating_point, dtype.is_complex = dtype_spec.kind == "f", dtype_spec.kind == "c"
    dtype.is_signed = dtype_spec.kind in "ifc"
    dtype.lowest, dtype.highest = dtype_spec.finite_range
    return dtype


cdef tuple dtypes = tuple([create_dtype(dtype_id, dtype_spec) for dtype_id, dtype_spec in enumerate(spec.DTYPES)])
cdef int itemsizes[DTYPE_COUNT]
cdef signed char promotions[DTYPE_COUNT][DTYPE_COUNT]
cdef int default_dtype_ids[4]


cdef int fill_tables() except -1:
    dtype_ids = {dtype_spec: dtype_id for dtype_id, dtype_spec in enumerate(spec.DTYPES)}
    for dtype_id, dtype_spec in enumerate(spec.DTYPES):
        itemsizes[dtype_id] = dtype_spec.itemsize
        get_dtype(dtype_id).real = dtypes[dtype_ids[dtype_spec.real]]
        for other_id, other_spec in enumerate(spec.DTYPES):
            promotions[dtype_id][other_id] = dtype_ids.get(spec.promote(dtype_spec, other_spec), -1)
    default_dtype_ids[:] = [BOOL, INT64, FLOAT32, COMPLEX64]
    return 0


fill_tables()


def get_dtype_by_name(name: str) -> DType:
    return dtypes[spec.DTYPES.index(spec.BY_NAME[name])]


def get_default_dtype() -> DType:
    """Return the default floating-point dtype, to which Python floats are converted."""
    return get_dtype(default_dtype_ids[FLOATING])


def set_default_dtype(d: DType) -> None:
    """Set the default floating-point dtype to `d`. The default complex dtype follows it."""
    if not d.is_floating_point:
        raise TypeError(f"set_default_dtype(): d must be a floating-point type, but got {d}")
    if is_float8(d.id):
        raise TypeError(f"set_default_dtype(): d must be a dtype that supports arithmetic, but got {d}")
    default_dtype_ids[FLOATING], default_dtype_ids[COMPLEX] = d.id, promote_dtype_ids(d.id, COMPLEX64)


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the dtype to which `type1` and `type2` are promoted in arithmetic."""
    return get_dtype(promote_dtype_ids(type1.id, type2.id))


def can_cast(from_: DType, to: DType) -> bool:
    """Return whether a result of dtype `from_` can be written to a tensor of dtype `to`."""
    return from_.category <= to.category


cpdef int check_arithmetic_dtype(int dtype_id) except -1:
    """Raise NotImplementedError if `dtype_id` is that of a float8 dtype."""
    if is_float8(dtype_id):
        raise NotImplementedError(
            f"dtype must support arithmetic, but got the storage dtype {dtypes[dtype_id]}; "
            "use another dtype and cast with .float() or .to(dtype)"
        )
    return 0


cdef int get_default_dtype_id(int category) noexcept:
    return default_dtype_ids[category]


cdef int promote_dtype_ids(int a, int b) except -1:
    if promotions[a][b] < 0:
        if is_float8(a) or is_float8(b):
            raise RuntimeError(
                f"promotion for float8 types is not supported, but got {dtypes[a]} and {dtypes[b]}; "
                "cast with .float() or .to(dtype) first"
            )
        raise RuntimeError(f"no integer type holds both {dtypes[a]} and {dtypes[b]}; convert one of them first")
    return promotions[a][b]


cdef int promote_by_category(int high_priority_id, int low_priority_id) except -1:
    """Promote two dtypes, where `low_priority_id` (such as a scalar's) counts only if its category is higher."""
    cdef int category = get_dtype(high_priority_id).category
    if get_dtype(low_priority_id).category <= category:
        return high_priority_id
    if is_float8(low_priority_id):
        return promote_dtype_ids(high_priority_id, low_priority_id)
    return promote_dtype_ids(high_priority_id, COMPLEX64) if category == FLOATING else low_priority_id


cdef int check_cast(DType source, DType target) except -1:
    if source.category > target.category:
        raise RuntimeError(f"result type {source} can't be cast to the desired output type {target}")
    return 0


cdef bint read_scalar(object value, Scalar* scalar) except -1:
    """Read a Python or NumPy number. Return False for anything else."""
    cdef int overflow
    scalar.imag, scalar.width = 0, SIGNED
    if type(value) is float:
        scalar.category, scalar.real = FLOATING, PyFloat_AS_DOUBLE(value)
    elif isinstance(value, int):
        scalar.category = BOOLEAN if value is True or value is False else INTEGRAL
        scalar.integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        scalar.real = scalar.integer
        if overflow:
            scalar.real = value
            scalar.width = OUT_OF_RANGE if overflow < 0 or value >> 64 else UNSIGNED
            if scalar.width == UNSIGNED:
                scalar.integer = <ct.uint64_t>value
    elif isinstance(value, float):
        scalar.category, scalar.real = FLOATING, PyFloat_AS_DOUBLE(value)
    elif isinstance(value, complex):
        scalar.category, scalar.real, scalar.imag = COMPLEX, value.real, value.imag
    elif isinstance(value, numpy_scalar):
        python_type = {"b": bool, "i": int, "u": int, "f": float, "c": complex}.get(value.dtype.kind)
        if python_type is None and value.dtype.name in ML_DTYPE_NAMES:
            python_type = float
        return python_type is not None and read_scalar(python_type(value), scalar)
    else:
        return False
    return True


cdef bint can_represent(DType dtype, const Scalar* scalar) noexcept:
    """Return whether the scalar is in the dtype's range. That includes NaN and infinities, if the dtype has them."""
    if dtype.category >= FLOATING:
        if dtype.id == FLOAT8_E4M3FN and fabs(scalar.real) == INFINITY:
            return False
        return ((fabs(scalar.real) <= dtype.highest or not isfinite(scalar.real))
                and (fabs(scalar.imag) <= dtype.highest or not isfinite(scalar.imag)))
    if scalar.category >= FLOATING:
        return dtype.lowest <= scalar.real < dtype.highest + 1
    if scalar.width != SIGNED:
        return scalar.width == UNSIGNED and dtype.id == UINT64
    return dtype.lowest <= scalar.real <= dtype.highest


cdef int check_storable(DType dtype, const Scalar* scalar, object value) except -1:
    """Raise if `scalar` overflows `dtype`. As in PyTorch, negative integers wrap around in an unsigned dtype."""
    if dtype.category == BOOLEAN:
        return 0
    cdef bint wraps_around = (not dtype.is_signed and scalar.category == INTEGRAL and scalar.width == SIGNED
                              and -dtype.highest <= scalar.real < 0)
    if not (can_represent(dtype, scalar) or wraps_around) or (scalar.imag != 0 and not dtype.is_complex):
        raise RuntimeError(f"the value {value!r} cannot be converted to {dtype} without overflow")
    return 0


cdef void store_scalar(const Scalar* scalar, int dtype_id, char* target) noexcept:
    cdef int64_t bits
    if dtype_id == FLOAT32:
        (<float*>target)[0] = scalar.real
    elif dtype_id == FLOAT64:
        (<double*>target)[0] = scalar.real
    elif dtype_id == FLOAT16:
        (<ct.float16_t*>target)[0] = ct.convert[ct.float16_t, double](scalar.real)
    elif dtype_id == BFLOAT16:
        (<ct.bfloat16_t*>target)[0] = ct.convert[ct.bfloat16_t, double](scalar.real)
    elif dtype_id == COMPLEX64:
        (<float*>target)[0], (<float*>target)[1] = scalar.real, scalar.imag
    elif dtype_id == COMPLEX128:
        (<double*>target)[0], (<double*>target)[1] = scalar.real, scalar.imag
    elif dtype_id == FLOAT8_E4M3FN:
        (<ct.float8_e4m3fn_t*>target)[0] = ct.convert[ct.float8_e4m3fn_t, double](scalar.real)
    elif dtype_id == FLOAT8_E5M2:
        (<ct.float8_e5m2_t*>target)[0] = ct.convert[ct.float8_e5m2_t, double](scalar.real)
    elif dtype_id == BOOL:
        target[0] = scalar.real != 0 or scalar.imag != 0
    else:
        bits = scalar.integer if scalar.category <= INTEGRAL else ct.convert[ct.uint64_t, double](scalar.real)
        if itemsizes[dtype_id] == 8:
            (<int64_t*>target)[0] = bits
        elif itemsizes[dtype_id] == 4:
            (<ct.int32_t*>target)[0] = bits
        elif itemsizes[dtype_id] == 2:
            (<ct.int16_t*>target)[0] = bits
        else:
            target[0] = bits


cdef object load_scalar(int dtype_id, const char* source):
    if dtype_id == FLOAT32:
        return (<float*>source)[0]
    elif dtype_id == FLOAT64:
        return (<double*>source)[0]
    elif dtype_id == INT64:
        return (<int64_t*>source)[0]
    elif dtype_id == BOOL:
        return source[0] != 0
    elif dtype_id == UINT8:
        return (<ct.uint8_t*>source)[0]
    elif dtype_id == INT8:
        return (<ct.int8_t*>source)[0]
    elif dtype_id == UINT16:
        return (<ct.uint16_t*>source)[0]
    elif dtype_id == INT16:
        return (<ct.int16_t*>source)[0]
    elif dtype_id == UINT32:
        return (<ct.uint32_t*>source)[0]
    elif dtype_id == INT32:
        return (<ct.int32_t*>source)[0]
    elif dtype_id == UINT64:
        return (<ct.uint64_t*>source)[0]
    elif dtype_id == FLOAT16:
        return ct.convert[double, ct.float16_t]((<ct.float16_t*>source)[0])
    elif dtype_id == BFLOAT16:
        return ct.convert[double, ct.bfloat16_t]((<ct.bfloat16_t*>source)[0])
    elif dtype_id == FLOAT8_E4M3FN:
        return ct.convert[double, ct.float8_e4m3fn_t]((<ct.float8_e4m3fn_t*>source)[0])
    elif dtype_id == FLOAT8_E5M2:
        return ct.convert[double, ct.float8_e5m2_t]((<ct.float8_e5m2_t*>source)[0])
    elif dtype_id == COMPLEX64:
        return PyComplex_FromDoubles((<float*>source)[0], (<float*>source)[1])
    return PyComplex_FromDoubles((<double*>source)[0], (<double*>source)[1])
