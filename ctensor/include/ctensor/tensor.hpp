// Tensor, and the sizes and numbers that go with it.
#pragma once

#include "options.hpp"

namespace ctensor {

// Sizes or strides: an integer, a braced list, or a container of integers. Unlike libtorch's, it owns its values.
class IntArrayRef : public std::vector<int64_t> {
public:
    IntArrayRef() = default;
    IntArrayRef(std::initializer_list<int64_t> values) : vector(values) {}
    IntArrayRef(const int64_t* values, size_t count) : vector(values, values + count) {}
    template <class T, detail::If<std::is_integral_v<T>> = 0>
    IntArrayRef(T value) : vector{static_cast<int64_t>(value)} {}
    template <class T, detail::If<std::is_integral_v<typename T::value_type>> = 0,
              detail::If<!std::is_convertible_v<T, std::string_view>> = 0>
    IntArrayRef(const T& values) : vector(values.begin(), values.end()) {}

    std::vector<int64_t> vec() const { return *this; }

    friend std::ostream& operator<<(std::ostream& out, const IntArrayRef& values) {
        out << '[';
        for (size_t i = 0; i < values.size(); ++i) out << (i ? ", " : "") << values[i];
        return out << ']';
    }
};

// Any C++ number, as the Python number of its kind.
class Scalar : public Object {
public:
    template <class T, detail::If<std::is_arithmetic_v<T> || detail::is_complex<T>> = 0>
    Scalar(T value) : Object((Gil(), detail::to_python(value))) {}
};

// Element types for data_ptr, which have no arithmetic.
struct Half {
    uint16_t bits;
};
struct BFloat16 {
    uint16_t bits;
};
struct Float8_e4m3fn {
    uint8_t bits;
};
struct Float8_e5m2 {
    uint8_t bits;
};

namespace detail {

template <>
struct Convert<IntArrayRef> : Convert<std::vector<int64_t>> {};
template <>
struct Convert<Scalar> : Convert<Object> {};
template <>
struct Convert<Tensor> {
    static Object to(const Tensor& tensor);
    static Tensor from(PyObject* value);
};

template <class T>
constexpr int get_dtype_code() {
    using std::is_same_v;
    constexpr bool is_signed = std::is_signed_v<T>;
    if constexpr (std::is_void_v<T>) return CTENSOR_ANY_DTYPE;
    else if constexpr (is_same_v<T, bool>) return CTENSOR_BOOL;
    else if constexpr (is_same_v<T, Half>) return CTENSOR_FLOAT16;
    else if constexpr (is_same_v<T, BFloat16>) return CTENSOR_BFLOAT16;
    else if constexpr (is_same_v<T, Float8_e4m3fn>) return CTENSOR_FLOAT8_E4M3FN;
    else if constexpr (is_same_v<T, Float8_e5m2>) return CTENSOR_FLOAT8_E5M2;
    else if constexpr (is_same_v<T, float>) return CTENSOR_FLOAT32;
    else if constexpr (is_same_v<T, double>) return CTENSOR_FLOAT64;
    else if constexpr (is_same_v<T, std::complex<float>>) return CTENSOR_COMPLEX64;
    else if constexpr (is_same_v<T, std::complex<double>>) return CTENSOR_COMPLEX128;
    else {
        static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "no dtype has elements of this type");
        if (sizeof(T) == 1) return is_signed ? CTENSOR_INT8 : CTENSOR_UINT8;
        if (sizeof(T) == 2) return is_signed ? CTENSOR_INT16 : CTENSOR_UINT16;
        if (sizeof(T) == 4) return is_signed ? CTENSOR_INT32 : CTENSOR_UINT32;
        return is_signed ? CTENSOR_INT64 : CTENSOR_UINT64;
    }
}

}  // namespace detail

// A counted reference to a Python tensor: copies are the same tensor. The default one is undefined, like None.
class Tensor {
public:
    Tensor() noexcept = default;

    // Adds a reference of its own. A null pointer throws the exception that Python has set.
    static Tensor from_python(PyObject* object) {
        Gil gil;
        if (!object) throw Error::fetch();
        if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(detail::api().tensor_type))) {
            const char* type_name = Py_TYPE(object)->tp_name;
            detail::throw_error(PyExc_TypeError, "tensor must be a ctensor.Tensor, but got %s", type_name);
        }
        Tensor tensor;
        tensor.object_ = Object::borrow(object);
        return tensor;
    }
    // A new reference; to None if the tensor is undefined.
    [[nodiscard]] PyObject* to_python() const { return (Gil(), detail::to_python(object_).release()); }

    bool defined() const noexcept { return object_.ptr(); }
    bool is_same(const Tensor& other) const noexcept { return object_.ptr() == other.object_.ptr(); }

    // Calls `tensor.<name>(values...)`.
    template <class Result = Tensor, class... Values>
    Result call(std::string_view name, const Values&... values) const {
        Gil gil;
        return detail::invoke<Result>(self(), name, values...);
    }

    int64_t dim() const { return get_info().ndim; }
    int64_t numel() const { return get_info().numel; }
    int64_t element_size() const { return get_info().itemsize; }
    IntArrayRef sizes() const {
        const ctensor_info metadata = get_info();
        return IntArrayRef(metadata.shape, static_cast<size_t>(metadata.ndim));
    }
    IntArrayRef strides() const {
        const ctensor_info metadata = get_info();
        if (!metadata.strided) {
            detail::throw_error(PyExc_RuntimeError, "a sparse tensor has no strides; use to_dense()");
        }
        return IntArrayRef(metadata.strides, static_cast<size_t>(metadata.ndim));
    }
    // Negative and out-of-range dimensions are handled in Python.
    int64_t size(int64_t dim) const {
        const ctensor_info metadata = get_info();
        return 0 <= dim && dim < metadata.ndim ? metadata.shape[dim] : call<int64_t>("size", dim);
    }
    int64_t stride(int64_t dim) const {
        const ctensor_info metadata = get_info();
        const bool has_stride = 0 <= dim && dim < metadata.ndim && metadata.strided;
        return has_stride ? metadata.strides[dim] : call<int64_t>("stride", dim);
    }
    bool is_contiguous() const { return get_info().contiguous; }
    bool is_readonly() const { return get_info().readonly; }

    Dtype dtype() const { return static_cast<Dtype>(get_info().dtype); }
    Dtype scalar_type() const { return dtype(); }
    Layout layout() const { return get_info().strided ? kStrided : kSparse; }
    Device device() const {
        int gpu = get_info().gpu;
        return {gpu < 0 ? kCPU : kCUDA, gpu};
    }
    bool is_cpu() const { return device().is_cpu(); }
    bool is_cuda() const { return device().is_cuda(); }
    bool is_sparse() const { return layout() == kSparse; }
    bool requires_grad() const { return attribute<bool>("requires_grad"); }
    TensorOptions options() const { return TensorOptions(dtype()).layout(layout()).device(device()); }

    // The first element's address on the tensor's device, or null if there is none. T is the dtype's type or void,
    // and const for read-only memory. It is valid until the tensor is freed, is resized or is given other memory.
    template <class T = void>
    T* data_ptr() const {
        Gil gil;
        void* address;
        constexpr int code = detail::get_dtype_code<std::remove_cv_t<T>>();
        detail::check_result(detail::api().data(self(), code, !std::is_const_v<T>, &address));
        return static_cast<T*>(address);
    }
    template <class T = void>
    const T* const_data_ptr() const {
        return data_ptr<const T>();
    }
    template <class T>
    T item() const {
        return call<T>("item");
    }

    Tensor to(const TensorOptions& options, bool non_blocking = false, bool copy = false) const {
        if (options.has_layout() || options.has_requires_grad()) {  // which `to` has no keywords for
            return call("to", ctensor::call<Object>("TensorOptions", options), non_blocking, copy);
        }
        return call("to", options, non_blocking, copy);
    }
    Tensor to(Device device, Dtype dtype, bool non_blocking = false, bool copy = false) const {
        return call("to", device, dtype, non_blocking, copy);
    }
    Tensor to(const Tensor& other, bool non_blocking = false, bool copy = false) const {
        return call("to", other.object(), non_blocking, copy);
    }
    Tensor contiguous() const { return call("contiguous"); }
    Tensor clone() const { return call("clone"); }
    Tensor detach() const { return call("detach"); }

    Tensor requires_grad_(bool value = true) const { return call("requires_grad_", value); }
    // Undefined until a backward pass has reached the tensor.
    Tensor grad() const { return attribute<Tensor>("grad"); }
    void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {}, bool create_graph = false) const {
        call<void>("backward", gradient, retain_graph.value_or(create_graph), create_graph);
    }

    Tensor operator-() const { return call("neg"); }

#define CTENSOR_OPERATOR(symbol, Name) \
    friend Tensor operator symbol(const Tensor& a, const Tensor& b) { \
        return apply(PyNumber_##Name, a.object(), b.object()); \
    } \
    friend Tensor operator symbol(const Tensor& a, const Scalar& b) { return apply(PyNumber_##Name, a.object(), b); } \
    friend Tensor operator symbol(const Scalar& a, const Tensor& b) { return apply(PyNumber_##Name, a, b.object()); } \
    Tensor& operator symbol##=(const Tensor& b) { return apply(PyNumber_InPlace##Name, object(), b.object()), *this; } \
    Tensor& operator symbol##=(const Scalar& b) { return apply(PyNumber_InPlace##Name, object(), b), *this; }

    CTENSOR_OPERATOR(+, Add)
    CTENSOR_OPERATOR(-, Subtract)
    CTENSOR_OPERATOR(*, Multiply)
    CTENSOR_OPERATOR(/, TrueDivide)
    CTENSOR_OPERATOR(%, Remainder)
#undef CTENSOR_OPERATOR

    friend std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
        return out << detail::to_string(tensor.object_);
    }

private:
    const Object& object() const {
        if (!defined()) detail::throw_error(PyExc_RuntimeError, "the tensor is undefined");
        return object_;
    }
    PyObject* self() const { return object().ptr(); }

    ctensor_info get_info() const {
        Gil gil;
        ctensor_info metadata;
        detail::check_result(detail::api().describe(self(), &metadata));
        return metadata;
    }
    template <class Result>
    Result attribute(std::string_view name) const {
        Gil gil;
        return detail::attribute<Result>(self(), name);
    }
    static Tensor apply(binaryfunc function, const Object& a, const Object& b) {
        Gil gil;
        return from_python(detail::steal_or_throw(function(a.ptr(), b.ptr())).ptr());
    }

    Object object_;
};

inline Object detail::Convert<Tensor>::to(const Tensor& tensor) { return Object::steal(tensor.to_python()); }
inline Tensor detail::Convert<Tensor>::from(PyObject* value) {
    return value == Py_None ? Tensor() : Tensor::from_python(value);
}

}  // namespace ctensor
