"""The named tuples that some operators return."""

import collections
import functools
from typing import Any

from ctensor import _namespace


def _format_result(self: Any) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in self._asdict().items())
    return f"{_namespace.name}.return_types.{type(self).__name__}(\n{fields})"


@functools.cache
def _make_base_class(fields: str) -> type:
    return collections.namedtuple("result", fields)


def _define_result_type(name: str, fields: str = "values indices") -> Any:
    return type(
        name, (_make_base_class(fields),), {"__slots__": (), "__repr__": _format_result, "__module__": __name__}
    )


max = _define_result_type("max")
min = _define_result_type("min")
sort = _define_result_type("sort")
topk = _define_result_type("topk")
kthvalue = _define_result_type("kthvalue")
median = _define_result_type("median")
nanmedian = _define_result_type("nanmedian")
mode = _define_result_type("mode")
cummax = _define_result_type("cummax")
cummin = _define_result_type("cummin")
aminmax = _define_result_type("aminmax", "min max")
frexp = _define_result_type("frexp", "mantissa exponent")
histogram = _define_result_type("histogram", "hist bin_edges")
histogramdd = _define_result_type("histogramdd", "hist bin_edges")
svd = _define_result_type("svd", "U S V")
slogdet = _define_result_type("slogdet", "sign logabsdet")
linalg_slogdet = _define_result_type("linalg_slogdet", "sign logabsdet")
linalg_svd = _define_result_type("linalg_svd", "U S Vh")
linalg_eig = _define_result_type("linalg_eig", "eigenvalues eigenvectors")
linalg_eigh = _define_result_type("linalg_eigh", "eigenvalues eigenvectors")
linalg_qr = _define_result_type("linalg_qr", "Q R")
linalg_lstsq = _define_result_type("linalg_lstsq", "solution residuals rank singular_values")
linalg_cholesky_ex = _define_result_type("linalg_cholesky_ex", "L info")
linalg_inv_ex = _define_result_type("linalg_inv_ex", "inverse info")
linalg_solve_ex = _define_result_type("linalg_solve_ex", "result info")
linalg_lu = _define_result_type("linalg_lu", "P L U")
linalg_lu_factor = _define_result_type("linalg_lu_factor", "LU pivots")
linalg_lu_factor_ex = _define_result_type("linalg_lu_factor_ex", "LU pivots info")
linalg_ldl_factor = _define_result_type("linalg_ldl_factor", "LD pivots")
linalg_ldl_factor_ex = _define_result_type("linalg_ldl_factor_ex", "LD pivots info")
geqrf = _define_result_type("geqrf", "a tau")
lu_unpack = _define_result_type("lu_unpack", "P L U")
qr = _define_result_type("qr", "Q R")
triangular_solve = _define_result_type("triangular_solve", "solution cloned_coefficient")
