// Factories, each as function(its own arguments, sizes, options).
#pragma once

#include "tensor.hpp"

namespace ctensor {

inline Tensor empty(const IntArrayRef& size, const TensorOptions& options = {}) { return call("empty", size, options); }
inline Tensor zeros(const IntArrayRef& size, const TensorOptions& options = {}) { return call("zeros", size, options); }
inline Tensor ones(const IntArrayRef& size, const TensorOptions& options = {}) { return call("ones", size, options); }
inline Tensor rand(const IntArrayRef& size, const TensorOptions& options = {}) { return call("rand", size, options); }
inline Tensor randn(const IntArrayRef& size, const TensorOptions& options = {}) { return call("randn", size, options); }

inline Tensor full(const IntArrayRef& size, const Scalar& value, const TensorOptions& options = {}) {
    return call("full", size, value, options);
}

inline Tensor eye(int64_t n, const TensorOptions& options = {}) { return call("eye", n, options); }
inline Tensor eye(int64_t n, int64_t m, const TensorOptions& options = {}) { return call("eye", n, m, options); }

inline Tensor arange(const Scalar& end, const TensorOptions& options = {}) { return call("arange", end, options); }
inline Tensor arange(const Scalar& start, const Scalar& end, const TensorOptions& options = {}) {
    return call("arange", start, end, options);
}
inline Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options = {}) {
    return call("arange", start, end, step, options);
}

inline Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps, const TensorOptions& options = {}) {
    return call("linspace", start, end, steps, options);
}
inline Tensor logspace(const Scalar& start, const Scalar& end, int64_t steps, const TensorOptions& options = {}) {
    return call("logspace", start, end, steps, options);
}
inline Tensor logspace(const Scalar& start, const Scalar& end, int64_t steps, double base,
                       const TensorOptions& options = {}) {
    return call("logspace", start, end, steps, base, options);
}

inline Tensor randint(int64_t high, const IntArrayRef& size, const TensorOptions& options = {}) {
    return call("randint", high, size, options);
}
inline Tensor randint(int64_t low, int64_t high, const IntArrayRef& size, const TensorOptions& options = {}) {
    return call("randint", low, high, size, options);
}
inline Tensor randperm(int64_t n, const TensorOptions& options = {}) { return call("randperm", n, options); }

inline void manual_seed(uint64_t seed) { call<void>("manual_seed", seed); }

namespace detail {

// Any pointer, and whether it was to const.
struct Address {
    Address(std::nullptr_t) {}
    template <class T>
    Address(T* pointer) : data(const_cast<std::remove_const_t<T>*>(pointer)), readonly(std::is_const_v<T>) {}

    void* data = nullptr;
    bool readonly = false;
};

// A capsule that calls the deleter when it is destroyed. If it cannot be created, the deleter is called at once.
template <class Deleter>
Object make_owner_capsule(void* data, Deleter& deleter) {
    using DeleterContext = std::pair<void*, Deleter>;
    auto destroy_capsule = [](PyObject* capsule) {
        auto* context = static_cast<DeleterContext*>(PyCapsule_GetPointer(capsule, nullptr));
        run_finalizer([context] { context->second(context->first); });
        delete context;
    };
    DeleterContext* context = nullptr;
    try {
        Gil gil;
        context = new DeleterContext(data, std::move(deleter));
        return steal_or_throw(PyCapsule_New(context, nullptr, destroy_capsule));
    } catch (...) {
        (context ? context->second : deleter)(data);
        delete context;
        throw;
    }
}

inline Tensor wrap_blob(Address address, const IntArrayRef& sizes, const IntArrayRef* strides, const Object& owner,
                        const TensorOptions& options) {
    Gil gil;
    if (options.layout() != kStrided) throw_error(PyExc_ValueError, "from_blob(): the layout must be strided");
    if (strides && strides->size() != sizes.size()) {
        throw_error(PyExc_ValueError, "from_blob(): got %zu sizes but %zu strides", sizes.size(), strides->size());
    }
    Object device = to_python(options.has_device() ? options.device() : kCPU);
    Object result = steal_or_throw(api().from_blob(address.data, static_cast<int>(sizes.size()), sizes.data(),
        strides ? strides->data() : nullptr, static_cast<int>(options.dtype()), device.ptr(), address.readonly,
        to_python(owner).ptr()));
    Tensor tensor = Tensor::from_python(result.ptr());
    return options.requires_grad() ? tensor.requires_grad_() : tensor;
}

}  // namespace detail

// A tensor over the caller's memory, which is on the CPU unless the options name a device. A pointer to const gives a
// read-only tensor. `deleter(data)` is called once: when the memory's last reference is released, or if the call fails.
inline Tensor from_blob(detail::Address data, const IntArrayRef& sizes, const TensorOptions& options = {}) {
    return detail::wrap_blob(data, sizes, nullptr, {}, options);
}
inline Tensor from_blob(detail::Address data, const IntArrayRef& sizes, const IntArrayRef& strides,
                        const TensorOptions& options = {}) {
    return detail::wrap_blob(data, sizes, &strides, {}, options);
}
template <class Deleter, detail::If<std::is_invocable_v<Deleter&, void*>> = 0>
Tensor from_blob(detail::Address data, const IntArrayRef& sizes, Deleter deleter, const TensorOptions& options = {}) {
    return detail::wrap_blob(data, sizes, nullptr, detail::make_owner_capsule(data.data, deleter), options);
}
template <class Deleter, detail::If<std::is_invocable_v<Deleter&, void*>> = 0>
Tensor from_blob(detail::Address data, const IntArrayRef& sizes, const IntArrayRef& strides, Deleter deleter,
                 const TensorOptions& options = {}) {
    return detail::wrap_blob(data, sizes, &strides, detail::make_owner_capsule(data.data, deleter), options);
}

}  // namespace ctensor
