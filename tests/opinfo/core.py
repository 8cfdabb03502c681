"""Factories, views, copies, casts, reductions, products, indexing and random numbers."""

import numpy as np

import ctensor
from tests.opinfo.calls import Sample, call, make_distinct_sample, make_positive_sample, make_sample_with_zeros

MASK = np.array([True, False, True, True])
ROW_INDICES, COLUMN_INDICES = np.array([[2], [0], [2]]), np.array([-1, 1])
PROBABILITIES = Sample(5, 4, transform=lambda a: 1 / (1.1 + abs(a)))
SAMPLE_WITH_ZEROS = make_sample_with_zeros(3, 4)
CAST_METHODS = (
    "bool",
    "byte",
    "char",
    "short",
    "int",
    "long",
    "half",
    "bfloat16",
    "float",
    "double",
    "cfloat",
    "cdouble",
)
PROPERTY_NAMES = ("ndim", "dim", "ndimension", "numel", "itemsize", "element_size", "nbytes")


def fill_zeros(tensor):
    return tensor.zero_()


def call_random(name, *args, **kwargs):
    return call(name, *args, **kwargs).replace(is_random=True)


FACTORY_CALLS = [
    *(call(name, 2, 3, dtype=ctensor.int16) for name in ("zeros", "ones", "eye")),
    call("full", (2, 3), 1.5),
    call("empty", 2, 3).replace(transform=fill_zeros),
    call("empty_strided", (2, 3), (1, 2)).replace(transform=fill_zeros),
    *(call("arange", *bounds) for bounds in ([7], [9, -3, -4], [0.5, 2.0, 0.25], [0])),
    call("linspace", -1, 2, 7),
    call("logspace", -1, 2, 4, base=2),
    *(call(name, [[1, 2.5], [3, 4]]) for name in ("tensor", "as_tensor", "asarray")),
    *(call(name, Sample(3, 4)) for name in ("zeros_like", "ones_like")),
    call("empty_like", Sample(3, 4)).replace(transform=fill_zeros),
    call("full_like", Sample(3, 4), 1),
    *(call(name, Sample(2), (3, 4)) for name in ("new_zeros", "new_ones")),
    call("new_empty", Sample(2), (3, 4)).replace(transform=fill_zeros),
    call("new_empty_strided", Sample(2), (3, 4), (1, 3)).replace(transform=fill_zeros),
    call("new_full", Sample(2), (3, 4), 1),
    call("new_tensor", Sample(2), [[1, 0]]),
    call("new", Sample(2), [1, 0]).replace(kinds="uif"),
]

VIEW_CALLS = [
    *(call(name, Sample(3, 4)) for name in ("T", "mT", "t", "ravel", "real", "imag", "view_as_real", "detach", "data")),
    *(call(name, Sample(2, 3, 4), 0, -1) for name in ("transpose", "swapaxes", "swapdims", "movedim", "moveaxis")),
    call("permute", Sample(2, 3, 4), (2, 0, 1)),
    call("reshape", Sample(2, 3, 4), (4, -1)),
    call("reshape_as", Sample(2, 6), Sample(3, 4)),
    call("view", Sample(12), (3, 1, -1)),
    call("view_as", Sample(12), Sample(3, 4)),
    call("flatten", Sample(2, 3, 4), 1),
    call("unflatten", Sample(2, 6), 1, (3, -1)),
    *(call("squeeze", Sample(1, 3, 1), *dim) for dim in ([], [0])),
    call("unsqueeze", Sample(3, 4), -2),
    *(call(name, Sample(3, 1), (2, 3, 4)) for name in ("expand", "broadcast_to")),
    call("expand_as", Sample(3, 1), Sample(3, 4)),
    call("narrow", Sample(3, 5), 1, -4, 2),
    call("select", Sample(3, 4), 1, -1),
    call("diagonal", Sample(2, 3, 4), 1, 2, 1),
    call("unfold", Sample(2, 7), 1, 3, 2),
    call("as_strided", Sample(12), (3, 3), (2, 1), 1).replace(is_stride_independent=False),
    call("view_as_complex", Sample(3, 2)).replace(kinds="f", is_stride_independent=False),
    call("unbind", Sample(3, 4), 1),
    call("chunk", Sample(7, 2), 3),
    *(call("split", Sample(2, 7), split_size_or_sections, 1) for split_size_or_sections in (3, [1, 0, 6])),
]

COPY_CALLS = [
    *(call(name, Sample(3, 4)) for name in ("clone", "contiguous", "tolist", *PROPERTY_NAMES)),
    *(call(name, Sample(3, 4)) for name in ("is_floating_point", "is_complex", "is_signed")),
    *(
        call(name, Sample(3, 4)).replace(is_stride_independent=False)
        for name in ("stride", "storage_offset", "is_contiguous")
    ),
    call("is_tensor", Sample(2)),
    call("resize_", Sample(3, 4), (2, 5)).replace(is_stride_independent=False, derivatives=0),
    call("resize_as_", Sample(3, 4), Sample(2, 5)).replace(is_stride_independent=False, derivatives=0),
    call("size", Sample(3, 4), -1),
    call("clone", Sample(2, 3, 4, 5), memory_format=ctensor.channels_last),
    *(call(name, Sample(1, 1)) for name in ("item", "is_nonzero")),
    *(call(name, make_positive_sample(3, 4)).replace(derivatives=0) for name in CAST_METHODS),
    call("to", Sample(3, 4), ctensor.complex128),
    call("type", Sample(3, 4), ctensor.float64),
    call("type_as", Sample(3, 4), np.zeros(1)),
    call("copy_", Sample(3, 4), Sample(4)),
    call("fill", Sample(3, 4), 1),
    call("zero_", Sample(3, 4)),
    call("complex", np.arange(3.0)[:, None], np.arange(4.0)),
    *(call(name, [Sample(2, 3), Sample(2, 0), Sample(2, 1)], -1) for name in ("cat", "concat", "concatenate")),
    call("cat", [Sample(2), np.array([1.5, 2])]),
    call("stack", [Sample(2, 3), Sample(2, 3)], 1),
]

REDUCTION_CALLS = [
    *(call(name, Sample(3, 4)) for name in ("sum", "mean", "prod", "max", "min", "var", "std")),
    *(
        call(name, Sample(2, 3, 4), (0, 2), keepdim=True)
        for name in ("sum", "mean", "amax", "amin", "var", "logsumexp")
    ),
    *(call(name, Sample(3, 0), 1) for name in ("sum", "prod", "all", "any", "cumsum")),
    call("sum", Sample(3, 4), 0, dtype=ctensor.complex128),
    call("sum_to_size", Sample(2, 3, 4), (3, 1)),
    call("prod", SAMPLE_WITH_ZEROS, 1),
    call("std", Sample(3, 4), 0, correction=0),
    *(call(name, make_distinct_sample(3, 4), 1) for name in ("max", "min")),
    *(call(name, Sample(3, 4), Sample(4)) for name in ("max", "min")),
    *(call(name, SAMPLE_WITH_ZEROS, *dim) for name in ("argmax", "argmin", "all", "any") for dim in ([], [0])),
    *(call(name, Sample(3, 4), dim) for name in ("cumsum", "softmax", "log_softmax") for dim in (0, -1)),
]

MATMUL_CALLS = [
    *(
        call("matmul", Sample(*left_shape), Sample(*right_shape)).replace(kinds="uifc")
        for left_shape, right_shape in [
            ((4,), (4,)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4, 2)), ((2, 1, 3, 4), (3, 4, 2)),
            ((3, 0), (0, 2)),
        ]
    ),
    call("mm", Sample(3, 4), Sample(4, 2)),
    call("bmm", Sample(2, 3, 4), Sample(2, 4, 1)),
    call("mv", Sample(3, 4), Sample(4)),
    call("dot", Sample(4), Sample(4)),
    call("addmm", Sample(2), Sample(3, 4), Sample(4, 2), beta=2, alpha=3),
]  # fmt: skip

INDEXING_CALLS = [
    *(
        call("__getitem__", Sample(3, 4), key)
        for key in [
            -1, (None, ..., slice(1, None, 2)), (ROW_INDICES, COLUMN_INDICES), (slice(None), MASK),
            (1, COLUMN_INDICES), [2, 0], True, np.zeros(0, int), np.zeros((3, 4), bool),
        ]
    ),
    call("index_put", Sample(3, 4), (ROW_INDICES[1:], COLUMN_INDICES), Sample(2)),
    call("index_put", Sample(3, 4), (ROW_INDICES, COLUMN_INDICES), Sample(3, 2), accumulate=True),
    call("index_put", Sample(4, 3), (MASK,), Sample()),
    call("index_select", Sample(3, 4), 1, np.array([3, 0, 3])),
    call("masked_select", Sample(3, 4), MASK),
    *(call("nonzero", values) for values in (SAMPLE_WITH_ZEROS, Sample(0, 2), Sample())),
    call("nonzero", SAMPLE_WITH_ZEROS, as_tuple=True),
]  # fmt: skip

RANDOM_CALLS = [
    *(call_random(name, 5, 4) for name in ("rand", "randn")),
    *(call_random(name, Sample(5, 4)) for name in ("rand_like", "randn_like", "uniform_", "normal_", "random_")),
    call_random("randint", -3, 9, (5, 4)),
    call_random("randint_like", Sample(5, 4), 2),
    call_random("randperm", 9),
    call_random("normal", Sample(5, 4), make_positive_sample(5, 4)).replace(kinds="f", derivatives=0),
    call_random("bernoulli", PROBABILITIES).replace(kinds="f", derivatives=0),
    call_random("bernoulli_", Sample(5, 4), 0.3),
    *(call_random("multinomial", PROBABILITIES, 3, replacement) for replacement in (False, True)),
    *(call_random(name, Sample(5, 4)) for name in ("exponential_", "cauchy_", "log_normal_")),
    call_random("geometric_", Sample(5, 4), 0.3),
]

CALLS = [*FACTORY_CALLS, *VIEW_CALLS, *COPY_CALLS, *REDUCTION_CALLS, *MATMUL_CALLS, *INDEXING_CALLS, *RANDOM_CALLS]
