"""The C++ header on the CPU."""

import contextlib
import sys

from cases import run
from expectations import DTYPES, assert_factories_match, assert_no_leaks, assert_raises, assert_results_close

import ctensor

ERROR_CASES = [
    ("zeros({2, -3})", RuntimeError, r"^zeros\(\): .*negative"),
    ("ones(1, dtype(kInt32).requires_grad(true))", RuntimeError, r"^ones\(\): .*floating"),
    ('zeros(1, "tpu")', RuntimeError, "type must be 'cpu'"),
    ("zeros(1, static_cast<Dtype>(99))", ValueError, "dtype code must be in .* but got 99"),
    ('call("nonexistent")', AttributeError, "nonexistent"),
    ('call("ones", 1, dtype(kInt8), keyword("dtype", kInt8))', TypeError, "more than one dtype"),
    ("Tensor::from_python(Py_True)", TypeError, "tensor must be a ctensor.Tensor, but got bool"),
    ('Tensor::from_python(PyLong_FromString("z", nullptr, 10))', ValueError, "invalid literal"),
    ("x.numel()", RuntimeError, "undefined"),
    ("arithmetic", RuntimeError, "undefined"),
    ("std::vector<int>().at(0)", RuntimeError, "vector"),
    ("true ? throw 7 : 0", RuntimeError, "not a std::exception"),
]
INVALID_BLOB_CASES = [
    ("allocate_buffer(), {2, -3}, delete_buffer", RuntimeError, "negative"),
    ("allocate_buffer(), {2, 3}, {1}, delete_buffer", ValueError, "2 sizes but 1 strides"),
    ("allocate_buffer(), {INT64_MAX, 2}, delete_buffer", RuntimeError, "overflow"),
    ("allocate_buffer(), std::vector<int>(65, 1), delete_buffer", RuntimeError, "64"),
    ("allocate_buffer(), 6, delete_buffer, kSparse", ValueError, "must be strided"),
    ("allocate_buffer(), 6, delete_buffer, dtype(kInt32).requires_grad(true)", RuntimeError, "floating"),
    ("nullptr, 6, delete_buffer", ValueError, "null pointer"),
    ("x.data_ptr<uint8_t>() + 1, 1, [](void*) { ++deletion_count; }", ValueError, "not aligned"),
]


def check_factories():
    assert_factories_match(run, "{}")
    assert_factories_match(run, "kFloat64", dtype=ctensor.float64)
    assert_factories_match(run, "x.options()", dtype=ctensor.float16)
    case = "requires_grad().dtype(kFloat64).layout(kStrided).device(kCPU)"
    assert_factories_match(run, case, dtype=ctensor.float64, requires_grad=True)
    shapes = [result.shape for result in run("sizes", ctensor.ones(5, 1))]
    assert_results_close(shapes, [(), (0,), (0,), (3,), (2, 3), (5, 1), (4, 1), (1, 4), ()])
    uint64_tensor = ctensor.tensor([2**64 - 1], dtype=ctensor.uint64)
    assert_results_close(
        run("values"),
        [*(ctensor.tensor([value]) for value in (True, 2, 2.5, 1 + 2j)), uint64_tensor, ctensor.tensor([-(2**63)])],
    )
    assert_results_close([result.dtype for result in run("dtypes")], DTYPES)
    legacy_names = ["uint8", "int8", "short", "int", "long", "half", "float", "double", "cfloat", "cdouble"]
    assert_results_close(
        [result.dtype for result in run("legacy dtypes")], [getattr(ctensor, name) for name in legacy_names]
    )
    assert_results_close(run("manual_seed(5), rand(2)"), ctensor.rand(2, generator=ctensor.Generator().manual_seed(5)))


def check_options():
    assert_results_close(run("fields"), "ctensor.int8;ctensor.sparse_coo;cuda:1;cuda:2;1;1;")
    assert_results_close(
        run("format_values(dtype(kInt8).device(kCUDA, 1))"), f"{ctensor.TensorOptions(ctensor.int8, 'cuda:1')};"
    )
    assert_results_close(run("defaults"), "ctensor.float32;ctensor.strided;cpu;0;0;")
    ctensor.set_default_dtype(ctensor.float64)
    assert_factories_match(run, "{}")
    ctensor.set_default_device("cuda:1")
    assert_results_close(run("defaults"), "ctensor.float64;ctensor.strided;cuda:1;0;0;")
    assert run("from_blob(constants, 3, kInt32)").is_cpu


def check_sparse():
    result = run("zeros({2, 3}, layout(kSparse).dtype(kFloat64))")
    assert_results_close(run("describe", result), "2;[2, 3];6;ctensor.float64;ctensor.sparse_coo;cpu;0;")
    assert_results_close(result.to_dense(), ctensor.zeros(2, 3, dtype=ctensor.float64))
    sparse_tensor = run("x.to(kSparse)", ctensor.eye(2))
    assert_results_close([sparse_tensor.layout, sparse_tensor.to_dense()], [ctensor.sparse_coo, ctensor.eye(2)])
    for case in ("reinterpret_cast<uintptr_t>(x.data_ptr())", "*x.data_ptr<const float>()", "x.strides()"):
        with assert_raises(RuntimeError, "to_dense"):
            run(case, sparse_tensor)


def check_elements():
    x = ctensor.arange(6.0).view(2, 3)[::-1]
    assert_results_close(run("describe", x), "2;[2, 3];6;ctensor.float32;ctensor.strided;cpu;0;")
    assert_results_close(run("memory", x), "[-3, 1];2;3;-3;1;4;0;0;")
    assert_results_close(run("format_values(x)", x), f"{x};")
    assert run("x", x) is x
    assert run("x") is None
    run("x.data_ptr<float>()[0] = 9", x)
    assert_results_close(x.tolist(), [[9.0, 4.0, 5.0], [0.0, 1.0, 2.0]])
    assert_results_close(run("reinterpret_cast<uintptr_t>(x.data_ptr())", ctensor.ones(0)), 0)
    for dtype in DTYPES:
        assert_results_close(
            run("check_pointer_types", ctensor.ones(1, dtype=dtype)), [other_dtype is dtype for other_dtype in DTYPES]
        )
    with assert_raises(RuntimeError, "tensor must have dtype ctensor.float32, but got ctensor.float64"):
        run("*x.data_ptr<const float>()", x.double())
    readonly_tensor = ctensor.frombuffer(x.numpy().tobytes(), dtype=ctensor.float32)
    assert_results_close(
        [run("*x.data_ptr<const float>()", readonly_tensor), run("memory", readonly_tensor)],
        [9.0, "[1];6;6;1;1;4;1;1;"],
    )
    for case in ("x.data_ptr<float>()[0] = 9", "reinterpret_cast<uintptr_t>(x.data_ptr())"):
        with assert_raises(RuntimeError, "read-only"):
            run(case, readonly_tensor)
    item_cases = [
        ("int8_t", -1.5, -1),
        ("double", -1, -1.0),
        ("bool", 0.5, True),
        ("std::complex<float>", 2j - 1, 2j - 1),
    ]
    for name, value, expected in item_cases:
        assert_results_close(run(f"x.item<{name}>()", ctensor.tensor([value])), expected)
    assert_results_close(run("x.item<uint64_t>()", ctensor.tensor(2**64 - 1, dtype=ctensor.uint64)), 2**64 - 1)
    for name, value in [("int8_t", 128), ("int8_t", -129), ("uint64_t", -1)]:
        with assert_raises(OverflowError, "not fit|negative"):
            run(f"x.item<{name}>()", ctensor.tensor(value))


def check_operators():
    x, y = ctensor.tensor([[1.0, 2.0], [4.0, 3.0]]), ctensor.tensor([[3.0, 5.0], [7.0, 2.0]])
    assert_results_close(
        run("arithmetic", x, y), [x + y, x - y, x * y, x / y, x % y, -x, x + 2, 2 - x, x * 0.5, 3 / x, x % 2]
    )
    target = x.clone()
    assert run("assignments", target, y) is target
    assert_results_close(target, (x + y - 1) * y / 2 % 7)
    assert_results_close(run("calls", x, y), [
        x @ y, x.sum(0, True), ctensor.cat([x, y], 1), x.view(1, 4), x // 2, x.clamp(max=2),
        ctensor.ones(2, 2).char(), x.argsort(1, True),
    ])  # fmt: skip
    assert_results_close(run('call<bool>("cuda.is_initialized")'), False)
    *converted_tensors, unconverted_tensor, copied_tensor = run("to", x, y.half())
    assert_results_close(
        [*converted_tensors, copied_tensor], [x.double(), x.int(), x.half(), x.half(), x.clone().requires_grad_(), x]
    )
    assert unconverted_tensor is x
    assert copied_tensor.data_ptr() != x.data_ptr()
    assert run("x.grad()", x.requires_grad_()) is None
    assert_results_close(run("(x * x).backward(y), x.grad()", x, y), 2 * x.detach() * y)
    with assert_raises(RuntimeError, "only for real scalar outputs"):
        run("x.backward()", x)


def check_errors():
    for case, error_type, message in ERROR_CASES:
        with assert_raises(error_type, message):
            run(case)
    x = ctensor.ones(2)
    with assert_raises(TypeError, "tensor must be a ctensor.Tensor, but got int"):
        run('x.call("dim")', x)
    with assert_raises(IndexError, ""):
        try:
            x.size(5)
        except IndexError as error:
            assert_results_close(run("catch_error(x)", x), f"{error};1;0;1;")
            raise


def check_blobs():
    result = run("from_blob(allocate_buffer(), {2, 3}, delete_buffer)")
    assert_results_close(result, ctensor.arange(6.0).view(2, 3))
    array = result[1].numpy()
    del result
    assert_results_close([array.tolist(), run("deletion_count")], [[3.0, 4.0, 5.0], 0])
    del array
    assert_results_close(run("deletion_count"), 1)
    transposed_tensor = ctensor.arange(6.0).view(2, 3).T.requires_grad_()
    assert_results_close(
        run("from_blob(allocate_buffer(), {3, 2}, {1, 3}, delete_buffer, requires_grad())"), transposed_tensor
    )
    run("from_blob(allocate_buffer(), 6, [owned = std::make_unique<int>()](void* data) { delete_buffer(data); })")
    with assert_raises(RuntimeError, r"^add\(\)"):
        run("from_blob(allocate_buffer(), 6, [](void* data) { delete_buffer(data), zeros(1); }) + zeros(5)")
    unraisable_messages = []
    sys.unraisablehook = lambda report: unraisable_messages.append(str(report.exc_value))
    run('from_blob(allocate_buffer(), 6, [](void* data) { delete_buffer(data), throw std::runtime_error("late"); })')
    assert_results_close([unraisable_messages, run("deletion_count")], [["late"], 5])
    for expected_deletion_count, (arguments, error_type, message) in enumerate(INVALID_BLOB_CASES, 6):
        with assert_raises(error_type, message):
            run(f"from_blob({arguments})", ctensor.zeros(8, dtype=ctensor.uint8))
        assert_results_close(run("deletion_count"), expected_deletion_count)
    for arguments, values in [("constants, 3", [7, 8, 9]), ("constants + 2, {3}, {-1}", [9, 8, 7])]:
        assert_results_close(run(f"from_blob({arguments}, kInt32)").tolist(), values)
    assert_results_close(run("from_blob(constants, {2}, {0}, kInt32)").tolist(), [7, 7])
    with assert_raises(RuntimeError, "read-only"):
        run("from_blob(constants, 3, kInt32)").zero_()
    assert_results_close(run("from_blob(nullptr, {0, 2})"), ctensor.empty(0, 2))


def check_threads():
    x = ctensor.full((3,), 2.0)
    reference_count = sys.getrefcount(x)
    assert_results_close(run("run_on_threads(x)", x), [50 * (2 * 15 + 6 + 0.5)] * 4)
    assert_results_close([run("deletion_count"), sys.getrefcount(x)], [400, reference_count])
    run("static_tensor = x", x)  # a C++ static variable, whose destructor runs after the interpreter exits
    assert_results_close(sys.getrefcount(x), reference_count + 1)


def check_references():
    x, y = ctensor.ones(2, 2), ctensor.ones(2, 2)
    valid_cases = [
        "call_all_factories({})",
        "call_all_factories(x.options())",
        "values",
        "dtypes",
        "check_pointer_types",
        "defaults",
        "fields",
    ]
    valid_cases += [
        "describe",
        "memory",
        "format_values(x)",
        "x",
        "arithmetic",
        "assignments",
        "to",
        "calls",
        "x.grad()",
    ]
    valid_cases += ["catch_error(x)", "from_blob(allocate_buffer(), {3, 2}, {1, 3}, delete_buffer, requires_grad())"]
    invalid_cases = [case for case, _, _ in ERROR_CASES] + [
        f"from_blob({arguments})" for arguments, _, _ in INVALID_BLOB_CASES
    ]

    def run_iteration():
        for case in valid_cases:
            run(case, x, y)
        for case in invalid_cases:
            with contextlib.suppress(RuntimeError, ValueError, TypeError, AttributeError):
                run(case)

    assert_no_leaks(run_iteration, x, y)
