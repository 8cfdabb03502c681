"""`finfo` and `iinfo`, which describe the limits of a dtype."""

import math

from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name
from ctensor._spec.dtypes import BY_NAME, DTypeSpec

_PYTHON_TYPES = {int: "int64", float: "float64", complex: "complex128"}


def _get_real_spec(dtype: DType, kinds: str, caller: str, constraint: str) -> DTypeSpec:
    if isinstance(dtype, type) and dtype in _PYTHON_TYPES:
        dtype = get_dtype_by_name(_PYTHON_TYPES[dtype])
    if not isinstance(dtype, DType) or dtype.kind not in kinds:
        raise TypeError(f"{caller}(): type must be {constraint}, but got {dtype!r}")
    return BY_NAME[dtype.name].real


class _TypeInfo:
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value:{'' if isinstance(value, str) else 'g'}}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(field for field in fields if not field.startswith('bits'))})"


class finfo(_TypeInfo):
    """Describe the limits of a floating-point dtype, or of the parts of a complex dtype.

    `type` defaults to the default dtype.
    """

    def __init__(self, type: DType | None = None) -> None:
        dtype = get_default_dtype() if type is None else type
        spec = _get_real_spec(dtype, "fc", "finfo", "a floating-point dtype (use iinfo for integers)")
        self.bits = 8 * spec.itemsize
        self.resolution = 10.0 ** -int(spec.mantissa_bits * math.log10(2))
        self.min, self.max = spec.finite_range
        self.eps = 2.0**-spec.mantissa_bits
        self.smallest_normal = self.tiny = 2.0 ** (1 - spec.max_exponent)
        self.dtype = spec.name


class iinfo(_TypeInfo):
    """Describe the limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        spec = _get_real_spec(type, "ui", "iinfo", "an integer dtype (use finfo for floating point)")
        self.bits = 8 * spec.itemsize
        self.min, self.max = map(int, spec.finite_range)
        self.dtype = spec.name
