// An extension whose `run(name, x, y)` evaluates a C++ expression. Most cases are named by their own text.
#include <ctensor/ctensor.hpp>

#include <array>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <thread>

using namespace ctensor;
using Tensors = std::vector<Tensor>;

static int deletion_count = 0;
static void delete_buffer(void* data) {
    ++deletion_count;
    delete[] static_cast<float*>(data);
}
static float* allocate_buffer() { return new float[6]{0, 1, 2, 3, 4, 5}; }
static const int32_t constants[] = {7, 8, 9};
static Tensor static_tensor;

template <class... Values>
static std::string format_values(const Values&... values) {
    std::ostringstream out;
    ((out << values << ';'), ...);
    return out.str();
}

static Tensors call_all_factories(const TensorOptions& options) {
    return {
        arange(4, options), arange(1, 4, options), arange(0, 1, 0.25, options), empty({2, 0}, options),
        eye(2, options), eye(2, 3, options), full({2}, 7, options), linspace(0, 1, 3, options),
        logspace(0, 2, 3, options), logspace(0, 2, 3, 2.0, options), ones({2, 3}, options), rand(3, options),
        randint(5, {4}, options), randint(1, 7, {2, 2}, options), randn({3}, options), randperm(5, options),
        zeros(2, options),
    };
}

static Tensors make_with_dtypes(std::vector<Dtype> dtypes) {
    Tensors result;
    for (Dtype type : dtypes) result.push_back(ones(1, type));
    for (size_t i = 0; i < result.size(); ++i) {
        if (result[i].dtype() != dtypes[i]) throw std::logic_error("the result has the wrong dtype");
    }
    return result;
}

template <class T>
static bool accepts_pointer(const Tensor& x) {
    try {
        return x.data_ptr<T>() == x.const_data_ptr();
    } catch (const Error&) {
        return false;
    }
}

template <class... Types>
static std::vector<bool> check_pointer_types(const Tensor& x) {
    return {accepts_pointer<Types>(x)...};
}

static std::string catch_error(const Tensor& x) {
    try {
        x.size(5);
    } catch (const std::exception& error) {
        const Error& python_error = dynamic_cast<const Error&>(error);
        bool is_cleared = !PyErr_Occurred();
        return format_values(error.what(), python_error.matches(PyExc_LookupError),
                             python_error.matches(PyExc_TypeError), is_cleared);
    }
    return "";
}

// Each thread creates, copies and destroys tensors, and catches an error, without holding the GIL.
static std::vector<double> run_on_threads(const Tensor& x) {
    std::vector<double> sums(4);
    std::vector<std::thread> threads;
    Py_BEGIN_ALLOW_THREADS
    for (double& sum : sums) {
        threads.emplace_back([x, &sum] {
            for (int i = 0; i < 50; ++i) {
                Tensors copies(3, x);
                sum += (from_blob(allocate_buffer(), {2, 3}, delete_buffer) * copies[2] + 1).call("sum").item<double>();
                try {
                    from_blob(allocate_buffer(), -1, delete_buffer);
                } catch (const std::exception&) {
                    sum += 0.5;
                }
            }
        });
    }
    for (auto& thread : threads) thread.join();
    Py_END_ALLOW_THREADS
    return sums;
}

static Tensors use_device_guards() {
    Tensors result;
    try {
        DeviceGuard outer(Device(kCUDA, 1));
        result.push_back(zeros(1, kCUDA));
        result.push_back(zeros(1));
        {
            DeviceGuard inner("cuda:0"), cpu_guard(kCPU);
            result.push_back(zeros(1, kCUDA));
        }
        result.push_back(zeros(1, kCUDA));
        Py_BEGIN_ALLOW_THREADS
        std::thread([&] { result.push_back(zeros(1, kCUDA)); }).join();
        Py_END_ALLOW_THREADS
        zeros(-1);
    } catch (const Error&) {
        result.push_back(zeros(1, kCUDA));
    }
    return result;
}

static Tensors run_doc_example() {
auto w = ctensor::randn({8, 2}, ctensor::dtype(ctensor::kFloat64).device(ctensor::kCUDA, 1).requires_grad(true));
auto dice = ctensor::randint(1, 7, {100});
std::cout << w.to(ctensor::kCPU, /*non_blocking=*/true) << dice.to(ctensor::kFloat32);
std::cout.flush();
return {w, dice};
}

#define NAMED(name, ...) \
    {name, []([[maybe_unused]] Tensor x, [[maybe_unused]] Tensor y) { return guarded([&] { return __VA_ARGS__; }); }}
#define CASE(...) NAMED(#__VA_ARGS__, __VA_ARGS__)

static const std::map<std::string, PyObject* (*)(Tensor, Tensor)> cases = {
    CASE(call_all_factories({})),
    CASE(call_all_factories(kFloat64)),
    CASE(call_all_factories(x.options())),
    CASE(call_all_factories(requires_grad().dtype(kFloat64).layout(kStrided).device(kCPU))),
    CASE(call_all_factories(device(kCUDA, 1))),
    NAMED("sizes", Tensors{zeros({}), zeros(0), zeros({0}), zeros(size_t{3}), zeros({2, 3}), zeros(x.sizes()),
                           zeros(std::vector<int64_t>{4, 1}), zeros(std::array<int, 2>{1, 4}), randint(1, 7, {})}),
    NAMED("values", Tensors{full(1, true), full(1, 2), full(1, 2.5f), full(1, std::complex<double>(1, 2)),
                            full(1, UINT64_MAX, kUInt64), full(1, INT64_MIN)}),
    NAMED("dtypes", make_with_dtypes({kBool, kUInt8, kInt8, kUInt16, kInt16, kUInt32, kInt32, kUInt64, kInt64, kFloat16,
                               kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128})),
    NAMED("legacy dtypes", make_with_dtypes({kByte, kChar, kShort, kInt, kLong, kHalf, kFloat, kDouble, kComplexFloat,
                                     kComplexDouble})),
    NAMED("check_pointer_types",
          check_pointer_types<bool, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, long long, Half,
                              BFloat16, float, double, std::complex<float>, std::complex<double>>(x)),
    NAMED("defaults", format_values(TensorOptions().dtype(), TensorOptions().layout(), TensorOptions().device(),
                            TensorOptions().requires_grad(), TensorOptions().has_dtype())),
    NAMED("fields", format_values(dtype(kInt8).dtype(), layout(kSparse).layout(), device("cuda:1").device(),
                        device({kCUDA, 2}).device(), requires_grad(true).requires_grad(), Device("cuda") == kCUDA)),
    CASE(format_values(dtype(kInt8).device(kCUDA, 1))),
    NAMED("describe",
          format_values(x.dim(), x.sizes(), x.numel(), x.dtype(), x.layout(), x.device(), x.requires_grad())),
    NAMED("memory", format_values(x.strides(), x.size(0), x.size(-1), x.stride(0), x.stride(-1), x.element_size(),
                          x.is_contiguous(), x.is_readonly())),
    CASE(format_values(x)),
    CASE(x),
    CASE(Tensor::from_python(Py_True)),
    CASE(Tensor::from_python(PyLong_FromString("z", nullptr, 10))),
    CASE(x.numel()),
    CASE(x.strides()),
    CASE(reinterpret_cast<uintptr_t>(x.data_ptr())),
    CASE(x.data_ptr<float>()[0] = 9),
    CASE(*x.data_ptr<const float>()),
    CASE(x.item<int8_t>()),
    CASE(x.item<uint64_t>()),
    CASE(x.item<double>()),
    CASE(x.item<bool>()),
    CASE(x.item<std::complex<float>>()),
    NAMED("arithmetic", Tensors{x + y, x - y, x * y, x / y, x % y, -x, x + 2, 2 - x, x * 0.5, 3 / x, x % 2}),
    NAMED("assignments", ((((x += y) -= 1) *= y) /= 2) %= 7),
    NAMED("to", Tensors{x.to(kFloat64), x.to(kCPU, kInt32), x.to(y), x.to(y.options()), x.to(requires_grad()),
                        x.to("cpu", true), x.to(kCPU, false, true)}),
    CASE(x.to({kCUDA, 1}, true).to(kCUDA).to(kCPU, kFloat64, true)),
    CASE(x.to(kSparse)),
    CASE(zeros({2, 3}, layout(kSparse).dtype(kFloat64))),
    CASE(x.grad()),
    CASE((x * x).backward(y), x.grad()),
    CASE(x.backward()),
    NAMED("calls", Tensors{call("matmul", x, y), x.call("sum", 0, keyword("keepdim", true)),
                           call("cat", Tensors{x, y}, 1), x.call("reshape", IntArrayRef{1, -1}),
                           call("div", x, 2, keyword("rounding_mode", "floor")), call("clamp", x, std::nullopt, 2),
                           call("ones_like", x, dtype(kInt8)), x.call<Tensors>("sort", 1, true)[1]}),
    CASE(call<bool>("cuda.is_initialized")),
    CASE(manual_seed(5), rand(2)),
    CASE(call("nonexistent")),
    CASE(call("ones", 1, dtype(kInt8), keyword("dtype", kInt8))),
    CASE(x.call("dim")),
    CASE(zeros({2, -3})),
    CASE(ones(1, dtype(kInt32).requires_grad(true))),
    CASE(zeros(1, "tpu")),
    CASE(zeros(1, static_cast<Dtype>(99))),
    CASE(DeviceGuard({kCUDA, 7}), 0),
    CASE(std::vector<int>().at(0)),
    CASE(true ? throw 7 : 0),
    CASE(catch_error(x)),
    CASE(deletion_count),
    CASE(from_blob(allocate_buffer(), {2, 3}, delete_buffer)),
    CASE(from_blob(allocate_buffer(), {3, 2}, {1, 3}, delete_buffer, requires_grad())),
    CASE(from_blob(allocate_buffer(), 6, [owned = std::make_unique<int>()](void* data) { delete_buffer(data); })),
    CASE(from_blob(allocate_buffer(), 6, [](void* data) { delete_buffer(data), throw std::runtime_error("late"); })),
    CASE(from_blob(allocate_buffer(), 6, [](void* data) { delete_buffer(data), zeros(1); }) + zeros(5)),
    CASE(from_blob(constants, 3, kInt32)),
    CASE(from_blob(constants + 2, {3}, {-1}, kInt32)),
    CASE(from_blob(constants, {2}, {0}, kInt32)),
    CASE(from_blob(nullptr, {0, 2})),
    CASE(from_blob(allocate_buffer(), {2, -3}, delete_buffer)),
    CASE(from_blob(allocate_buffer(), {2, 3}, {1}, delete_buffer)),
    CASE(from_blob(allocate_buffer(), {INT64_MAX, 2}, delete_buffer)),
    CASE(from_blob(allocate_buffer(), std::vector<int>(65, 1), delete_buffer)),
    CASE(from_blob(allocate_buffer(), 6, delete_buffer, kSparse)),
    CASE(from_blob(allocate_buffer(), 6, delete_buffer, dtype(kInt32).requires_grad(true))),
    CASE(from_blob(allocate_buffer(), 6, delete_buffer, kCUDA)),
    CASE(from_blob(nullptr, 6, delete_buffer)),
    CASE(from_blob(x.data_ptr<uint8_t>() + 1, 1, [](void*) { ++deletion_count; })),
    CASE(from_blob(x.data_ptr(), x.sizes(), [x](void*) { ++deletion_count; }, kCUDA)),
    CASE(from_blob(x.data_ptr(), x.sizes(), device(kCUDA, 0))),
    CASE(static_tensor = x),
    CASE(run_on_threads(x)),
    CASE(use_device_guards()),
    CASE(run_doc_example()),
};

static PyObject* run(PyObject*, PyObject* args) {
    const char* name;
    PyObject *x = nullptr, *y = nullptr;
    if (!PyArg_ParseTuple(args, "s|OO", &name, &x, &y)) return nullptr;
    if (!cases.count(name)) return PyErr_Format(PyExc_SystemError, "name must be a registered case, but got %s", name);
    return cases.at(name)(x ? Tensor::from_python(x) : Tensor(), y ? Tensor::from_python(y) : Tensor());
}

static PyMethodDef methods[] = {{"run", run, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "cases", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr,
};
PyMODINIT_FUNC PyInit_cases() { return PyModule_Create(&definition); }
