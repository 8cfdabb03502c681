"""The dtypes and their promotion."""

from typing import NamedTuple


class DTypeSpec(NamedTuple):
    name: str
    kind: str  # NumPy's kind character: b, u, i, f or c
    itemsize: int
    legacy_name: str  # the prefix of FloatTensor and FloatStorage
    format: str  # for the buffer protocol; empty where the struct module has no format character
    aliases: tuple[str, ...] = ()

    @property
    def is_float8(self) -> bool:
        """Return whether this is a float8 dtype, which has storage and casts but no arithmetic."""
        return self.kind == "f" and self.itemsize == 1

    @property
    def compute_dtype(self) -> "DTypeSpec":
        """Return the dtype to which a kernel converts elements of this one."""
        return BY_NAME["float32"] if self.kind == "f" and self.itemsize < 4 else self

    @property
    def needs_ml_dtypes(self) -> bool:
        """Return whether the NumPy counterpart comes from the ml_dtypes package."""
        return self.is_float8 or self.name == "bfloat16"

    @property
    def real(self) -> "DTypeSpec":
        """Return the dtype of the real part."""
        return _find_smallest_dtype("f", self.itemsize // 2) if self.kind == "c" else self

    @property
    def mantissa_bits(self) -> int:
        """Return the number of explicit mantissa bits of a floating-point or complex dtype."""
        return _MANTISSA_BITS[self.real.name]

    @property
    def max_exponent(self) -> int:
        return (1 << (8 * self.real.itemsize - self.mantissa_bits - 2)) - 1

    @property
    def has_infinity(self) -> bool:
        return self.kind in "fc" and self.name != "float8_e4m3fn"

    @property
    def finite_range(self) -> tuple[float, float]:
        """Return the minimum and maximum finite values."""
        if self.kind in "fc":
            highest = (2 - 2.0**-self.mantissa_bits) * 2.0**self.max_exponent
            if not self.has_infinity:  # the maximum exponent encodes finite values, except for NaN's all-ones mantissa
                highest = (2 - 2 * 2.0**-self.mantissa_bits) * 2.0 ** (self.max_exponent + 1)
            return -highest, highest
        value_count = 2 if self.kind == "b" else 1 << 8 * self.itemsize
        return (-value_count // 2, value_count // 2 - 1) if self.kind == "i" else (0, value_count - 1)


_MANTISSA_BITS = {"float8_e4m3fn": 3, "float8_e5m2": 2, "float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}

# The enum in _dtype.pxd lists these in the same order, and scalar_math.h or float8.h gives each name a C++ type.
# The order is internal: files and pickles hold names, and include/table.pyx has the ids of the C API.
DTYPES = (
    DTypeSpec("bool", "b", 1, "Bool", "?"),
    DTypeSpec("uint8", "u", 1, "Byte", "B"),
    DTypeSpec("int8", "i", 1, "Char", "b"),
    DTypeSpec("uint16", "u", 2, "UInt16", "H"),
    DTypeSpec("int16", "i", 2, "Short", "h", ("short",)),
    DTypeSpec("uint32", "u", 4, "UInt32", "I"),
    DTypeSpec("int32", "i", 4, "Int", "i", ("int",)),
    DTypeSpec("uint64", "u", 8, "UInt64", "L"),
    DTypeSpec("int64", "i", 8, "Long", "l", ("long",)),
    DTypeSpec("float8_e4m3fn", "f", 1, "Float8_e4m3fn", ""),
    DTypeSpec("float8_e5m2", "f", 1, "Float8_e5m2", ""),
    DTypeSpec("float16", "f", 2, "Half", "e", ("half",)),
    DTypeSpec("bfloat16", "f", 2, "BFloat16", ""),
    DTypeSpec("float32", "f", 4, "Float", "f", ("float",)),
    DTypeSpec("float64", "f", 8, "Double", "d", ("double",)),
    DTypeSpec("complex64", "c", 8, "ComplexFloat", "Zf", ("cfloat",)),
    DTypeSpec("complex128", "c", 16, "ComplexDouble", "Zd", ("cdouble",)),
)
BY_NAME = {spec.name: spec for spec in DTYPES}
COMPUTE_DTYPES = tuple(spec for spec in DTYPES if spec.compute_dtype is spec)
CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
# The pointwise operators that accept float8. None of them rounds, and all use their float32 kernels.
FLOAT8_OPERATORS = ("eq", "ne", "abs", "isnan", "isinf", "isfinite", "_where")


def _find_smallest_dtype(kind: str, itemsize: int) -> DTypeSpec:
    return next(spec for spec in DTYPES if spec.kind == kind and spec.itemsize >= itemsize)


def promote(a: DTypeSpec, b: DTypeSpec) -> DTypeSpec | None:
    """Return the common dtype of `a` and `b`.

    Return None for uint64 with a signed integer, and for float8 with any other dtype.
    """
    if a is not b and (a.is_float8 or b.is_float8):
        return None
    low, high = sorted((a, b), key=lambda spec: (CATEGORY[spec.kind], spec.itemsize, spec.kind == "i"))
    if low.kind == "f" and high.kind == "c":
        return _find_smallest_dtype("c", max(high.itemsize, 2 * low.itemsize))
    if {low.kind, high.kind} == {"u", "i"}:
        required_itemsize = 2 * (low if low.kind == "u" else high).itemsize
        return _find_smallest_dtype("i", max(high.itemsize, required_itemsize)) if required_itemsize <= 8 else None
    if {low.name, high.name} == {"float16", "bfloat16"}:
        return BY_NAME["float32"]
    return high
