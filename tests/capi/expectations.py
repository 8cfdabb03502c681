"""Assertions shared by the checks. The Python API is the reference for the native one."""

import contextlib
import gc
import re
import sys

import ctensor

DTYPES = [
    getattr(ctensor, name)
    for names in ("bool uint8 int8 uint16 int16 uint32 int32 uint64 int64", "float16 bfloat16 float32 float64")
    for name in names.split()
] + [ctensor.complex64, ctensor.complex128]


def summarize_value(value):
    if isinstance(value, ctensor.Tensor):
        return value.tolist(), value.shape, value.stride(), value.dtype, value.device, value.requires_grad
    return [summarize_value(item) for item in value] if isinstance(value, list | tuple) else (type(value), value)


def assert_results_close(actual, expected):
    assert summarize_value(actual) == summarize_value(expected), f"got {actual!r}, but expected {expected!r}"


@contextlib.contextmanager
def assert_raises(error_type, message):
    try:
        yield
    except error_type as error:
        assert re.search(message, str(error)), f"{error!r} does not match {message!r}"
    else:
        raise AssertionError(f"expected a {error_type.__name__} about {message!r}")


def assert_factories_match(run, case, **options):
    ctensor.manual_seed(0)
    result = run(f"call_all_factories({case})", ctensor.zeros(1, dtype=ctensor.float16))
    ctensor.manual_seed(0)
    ct = ctensor
    assert_results_close(result, [
        ct.arange(4, **options), ct.arange(1, 4, **options), ct.arange(0, 1, 0.25, **options),
        ct.empty(2, 0, **options), ct.eye(2, **options), ct.eye(2, 3, **options),
        ct.full((2,), 7, **options), ct.linspace(0, 1, 3, **options),
        ct.logspace(0, 2, 3, **options), ct.logspace(0, 2, 3, 2.0, **options), ct.ones(2, 3, **options),
        ct.rand(3, **options), ct.randint(5, (4,), **options), ct.randint(1, 7, (2, 2), **options),
        ct.randn(3, **options), ct.randperm(5, **options), ct.zeros(2, **options),
    ])  # fmt: skip


def assert_no_leaks(run_iteration, *tracked_objects):
    """Assert that repeating `run_iteration` leaks no objects and changes no reference count."""
    tracked_objects += (ctensor, ctensor.Tensor, ctensor.zeros, ctensor.strided, True, False, None, *DTYPES)

    [ctensor.empty(0) for _ in range(2000)]  # fills the tensor free list, whose growth would look like a leak

    def measure_reference_counts(iteration_count):
        for _ in range(iteration_count):
            run_iteration()
        gc.collect()
        sys._clear_type_cache()
        return [sys.getallocatedblocks(), *map(sys.getrefcount, tracked_objects)]

    initial_counts, final_counts = measure_reference_counts(20), measure_reference_counts(100)
    assert all(
        abs(final_count - initial_count) < 50
        for initial_count, final_count in zip(initial_counts, final_counts, strict=True)
    ), (initial_counts, final_counts)
