"""Sorting, searching, counting, order statistics and scans."""

import numpy as np

import ctensor
from tests.opinfo.calls import Sample, call, make_distinct_sample, make_positive_sample, make_tied_sample


def make_sample_with_nans(*shape):
    return Sample(*shape, transform=lambda a: np.where(a.real > 0.7, np.nan, a))


def make_sorted_sample(*shape):
    return Sample(*shape, transform=lambda a: np.sort(a.real))


def get_values(results):
    """Return the values without their indices, which are unspecified for ties."""
    return results[0]


SORTING_CALLS = [
    *(call(name, make_tied_sample(3, 40), dim=0, descending=True, stable=True) for name in ("sort", "argsort")),
    *(call(name, make_tied_sample(3, 40), dim=-1, stable=True) for name in ("sort", "argsort")),
    call("topk", make_distinct_sample(4, 7), 3).replace(kinds="uif"),
    call("topk", make_distinct_sample(7, 4), 2, 0, False).replace(kinds="uif"),
    call("kthvalue", make_distinct_sample(4, 7), 3, 0, True),
    *(
        call(name, *args)
        for name in ("median", "nanmedian")
        for args in ([make_tied_sample(4, 5)], [make_distinct_sample(4, 6), 1])
    ),
    *(
        call(name, make_sample_with_nans(4, 5), 1).replace(kinds="f", transform=get_values)
        for name in ("median", "nanmedian")
    ),
    call("mode", make_tied_sample(4, 9), 1).replace(transform=get_values, derivatives=0),
    *(
        call(
            name, make_sample_with_nans(5, 6), np.array([0, 0.3, 0.5, 1]), 0, True, interpolation=interpolation
        ).replace(kinds="f")
        for name in ("quantile", "nanquantile")
        for interpolation in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    call("quantile", Sample(5, 6), 0.3),
]

COUNTING_CALLS = [
    *(
        call(name, values, return_inverse=True, return_counts=True, dim=dim).replace(derivatives=0)
        for name in ("unique", "unique_consecutive")
        for values, dim in (
            (make_tied_sample(4, 9), None),
            (Sample(30, transform=lambda a: abs(a) * 12), None),
            (make_tied_sample(3, 40), 1),
        )
    ),
    call("searchsorted", make_sorted_sample(2, 9), Sample(2, 5), right=True),
    call("searchsorted", make_sorted_sample(9), Sample(2, 5), out_int32=True),
    call("searchsorted", np.array([3.0, -1, 0]), Sample(5), sorter=np.array([1, 2, 0])),
    call("bucketize", Sample(2, 5), make_sorted_sample(4)),
    call("isin", make_tied_sample(3, 4), Sample(5)),
    call("isin", Sample(3, 4), 2, invert=True),
    call("bincount", make_tied_sample(40), minlength=5).replace(derivatives=0),
    call("bincount", np.array([3, 0, 3]), Sample(3)).replace(derivatives=0),
    call("histc", Sample(40), 4, -1, 2).replace(kinds="f"),
    call("count_nonzero", make_tied_sample(3, 4), 1),
]

STATISTICS_CALLS = [
    call("aminmax", Sample(3, 4), dim=0, keepdim=True),
    call("aminmax", Sample(3, 4)),
    *(call(name, make_sample_with_nans(3, 6), 1).replace(kinds="fc") for name in ("nansum", "nanmean")),
    call("nansum", Sample(3, 4), dtype=ctensor.float64).replace(kinds="buif"),
    *(call(name, Sample(3, 4), 1, correction=0) for name in ("var_mean", "std_mean")),
]

SCAN_CALLS = [
    *(call("cumprod", values, dim) for values in (Sample(3, 4), make_tied_sample(6, 7), Sample()) for dim in (0, -1)),
    *(call(name, values, 1) for name in ("cummax", "cummin") for values in (Sample(3, 9), make_tied_sample(2, 9, 3))),
    call("cummax", make_sample_with_nans(3, 9), 1).replace(kinds="f"),
    call("diff", Sample(3, 5), 2, 1, Sample(3, 1), Sample(3, 2)),
    *(
        call(name, Sample(3, 4), *x, **dx)
        for name in ("trapezoid", "cumulative_trapezoid")
        for x, dx in (([], {"dx": 0.5, "dim": 0}), ([make_positive_sample(4)], {}), ([make_positive_sample(3, 4)], {}))
    ),
    call("trapz", Sample(4)),
]

CALLS = [*SORTING_CALLS, *COUNTING_CALLS, *STATISTICS_CALLS, *SCAN_CALLS]
