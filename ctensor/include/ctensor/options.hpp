// The four construction options: dtype, layout, device and requires_grad.
#pragma once

#include "python.hpp"

namespace ctensor {

enum class ScalarType {
    Bool = CTENSOR_BOOL, Byte = CTENSOR_UINT8, Char = CTENSOR_INT8, UInt16 = CTENSOR_UINT16, Short = CTENSOR_INT16,
    UInt32 = CTENSOR_UINT32, Int = CTENSOR_INT32, UInt64 = CTENSOR_UINT64, Long = CTENSOR_INT64,
    Half = CTENSOR_FLOAT16, BFloat16 = CTENSOR_BFLOAT16, Float = CTENSOR_FLOAT32, Double = CTENSOR_FLOAT64,
    ComplexFloat = CTENSOR_COMPLEX64, ComplexDouble = CTENSOR_COMPLEX128,
    Float8_e4m3fn = CTENSOR_FLOAT8_E4M3FN, Float8_e5m2 = CTENSOR_FLOAT8_E5M2,
};
using Dtype = ScalarType;

constexpr Dtype kBool = Dtype::Bool;
constexpr Dtype kUInt8 = Dtype::Byte, kByte = kUInt8;
constexpr Dtype kUInt16 = Dtype::UInt16, kUInt32 = Dtype::UInt32, kUInt64 = Dtype::UInt64;
constexpr Dtype kInt8 = Dtype::Char, kChar = kInt8;
constexpr Dtype kInt16 = Dtype::Short, kShort = kInt16;
constexpr Dtype kInt32 = Dtype::Int, kInt = kInt32;
constexpr Dtype kInt64 = Dtype::Long, kLong = kInt64;
constexpr Dtype kFloat8_e4m3fn = Dtype::Float8_e4m3fn, kFloat8_e5m2 = Dtype::Float8_e5m2;
constexpr Dtype kFloat16 = Dtype::Half, kHalf = kFloat16, kBFloat16 = Dtype::BFloat16;
constexpr Dtype kFloat32 = Dtype::Float, kFloat = kFloat32;
constexpr Dtype kFloat64 = Dtype::Double, kDouble = kFloat64;
constexpr Dtype kComplex64 = Dtype::ComplexFloat, kComplexFloat = kComplex64;
constexpr Dtype kComplex128 = Dtype::ComplexDouble, kComplexDouble = kComplex128;

enum class Layout { Strided, Sparse };
constexpr Layout kStrided = Layout::Strided, kSparse = Layout::Sparse;

enum class DeviceType { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;

class Device {
public:
    // kCUDA with no index means the thread's current GPU.
    constexpr Device(DeviceType type, int index = -1) noexcept : type_(type), index_(index) {}
    Device(const std::string& name);
    Device(const char* name) : Device(std::string(name)) {}

    constexpr DeviceType type() const noexcept { return type_; }
    constexpr int index() const noexcept { return index_; }
    constexpr bool has_index() const noexcept { return index_ != -1; }
    constexpr bool is_cpu() const noexcept { return type_ == kCPU; }
    constexpr bool is_cuda() const noexcept { return type_ == kCUDA; }
    std::string str() const { return (is_cpu() ? "cpu" : "cuda") + (has_index() ? ":" + std::to_string(index_) : ""); }

    friend constexpr bool operator==(Device a, Device b) noexcept { return a.type_ == b.type_ && a.index_ == b.index_; }
    friend constexpr bool operator!=(Device a, Device b) noexcept { return !(a == b); }

private:
    DeviceType type_;
    int index_;
};

namespace detail {

template <>
struct Convert<Dtype> {
    static Object to(Dtype dtype) { return steal_or_throw(api().dtype_object(static_cast<int>(dtype))); }
    static Dtype from(PyObject* dtype) { return static_cast<Dtype>(check_result(api().dtype_code(dtype))); }
};

template <>
struct Convert<Layout> {
    static Object to(Layout layout) { return attribute(api().module, layout == kSparse ? "sparse_coo" : "strided"); }
};

template <>
struct Convert<Device> {
    static Object to(Device device) { return to_python(device.str()); }
    static Device from(PyObject* device) {
        Object index = attribute(device, "index");
        return {attribute<std::string>(device, "type") == "cpu" ? kCPU : kCUDA,
                index.ptr() == Py_None ? -1 : Convert<int>::from(index.ptr())};
    }
};

template <>
struct Convert<DeviceType> : Convert<Device> {};

}  // namespace detail

inline Device::Device(const std::string& name) : Device(call<Device>("device", name)) {}

inline std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << detail::to_string(dtype); }
inline std::ostream& operator<<(std::ostream& out, Layout layout) { return out << detail::to_string(layout); }
inline std::ostream& operator<<(std::ostream& out, Device device) { return out << device.str(); }

// Immutable: each setter returns new options. A factory uses its own default for an unset field.
class TensorOptions {
public:
    TensorOptions() = default;
    TensorOptions(Dtype dtype) : dtype_(dtype) {}
    TensorOptions(Layout layout) : layout_(layout) {}
    template <class T, detail::If<std::is_convertible_v<const T&, Device>> = 0>
    TensorOptions(const T& device) : device_(Device(device)) {}
    TensorOptions(DeviceType type, int index) : device_(Device(type, index)) {}

    [[nodiscard]] TensorOptions dtype(Dtype value) const { return with(&TensorOptions::dtype_, value); }
    [[nodiscard]] TensorOptions layout(Layout value) const { return with(&TensorOptions::layout_, value); }
    [[nodiscard]] TensorOptions device(Device value) const { return with(&TensorOptions::device_, value); }
    [[nodiscard]] TensorOptions device(DeviceType type, int index) const { return device({type, index}); }
    [[nodiscard]] TensorOptions requires_grad(bool value) const { return with(&TensorOptions::requires_grad_, value); }

    Dtype dtype() const { return dtype_ ? *dtype_ : call<Dtype>("get_default_dtype"); }
    Layout layout() const { return layout_.value_or(kStrided); }
    Device device() const { return device_ ? *device_ : call<Device>("get_default_device"); }
    bool requires_grad() const { return requires_grad_.value_or(false); }

    bool has_dtype() const { return dtype_.has_value(); }
    bool has_layout() const { return layout_.has_value(); }
    bool has_device() const { return device_.has_value(); }
    bool has_requires_grad() const { return requires_grad_.has_value(); }

    // In a call, options expand to the keywords that they set.
    friend void add(detail::Arguments& arguments, const TensorOptions& options) {
        if (options.dtype_) detail::add(arguments, keyword("dtype", *options.dtype_));
        if (options.layout_) detail::add(arguments, keyword("layout", *options.layout_));
        if (options.device_) detail::add(arguments, keyword("device", *options.device_));
        if (options.requires_grad_) detail::add(arguments, keyword("requires_grad", *options.requires_grad_));
    }

private:
    template <class T>
    TensorOptions with(std::optional<T> TensorOptions::*field, T value) const {
        TensorOptions result = *this;
        result.*field = value;
        return result;
    }

    std::optional<Dtype> dtype_;
    std::optional<Layout> layout_;
    std::optional<Device> device_;
    std::optional<bool> requires_grad_;
};

inline TensorOptions dtype(Dtype value) { return value; }
inline TensorOptions layout(Layout value) { return value; }
inline TensorOptions device(Device value) { return value; }
inline TensorOptions device(DeviceType type, int index) { return {type, index}; }
inline TensorOptions requires_grad(bool value = true) { return TensorOptions().requires_grad(value); }

inline std::ostream& operator<<(std::ostream& out, const TensorOptions& options) {
    return out << call<std::string>("TensorOptions", options);
}

// While it lives, kCUDA with no index means this GPU in this thread. For the CPU it does nothing.
class DeviceGuard {
public:
    explicit DeviceGuard(Device device) {
        if (device.is_cpu()) return;
        Gil gil;
        scope_ = call<Object>("cuda.device", device);
        detail::invoke<void>(scope_.ptr(), "__enter__");
    }
    DeviceGuard(const DeviceGuard&) = delete;
    DeviceGuard& operator=(const DeviceGuard&) = delete;
    ~DeviceGuard() {
        if (!scope_.ptr()) return;
        auto restore = [this] { detail::invoke<void>(scope_.ptr(), "__exit__"); };
        if (Gil gil{std::nothrow}) detail::run_or_suspend([&] { detail::run_finalizer(restore); });
    }

private:
    Object scope_;
};

}  // namespace ctensor
