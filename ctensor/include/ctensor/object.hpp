// The GIL and references, which are safe on any thread, and before, while and after Python exits.
#pragma once

#include "capi.h"

#include <unistd.h>

#include <atomic>
#include <new>
#include <stdexcept>
#include <utility>

namespace ctensor {

namespace detail {

// Null until the first call into the library.
inline std::atomic<const ctensor_table*> library{nullptr};

inline bool is_exiting() noexcept { return library && library.load()->is_exiting(); }

// Python does not wait for its own daemon threads, but unwinds them, which in a destructor would abort.
template <class Body>
void run_or_suspend(Body&& body) noexcept {
    try {
        body();
    } catch (...) {
        for (;;) pause();
    }
}

}  // namespace detail

// Holds the GIL, on any thread. One around many calls saves taking it for each.
class Gil {
public:
    Gil() : Gil(std::nothrow) {
        if (!held_ || detail::is_exiting()) throw std::runtime_error("ctensor needs a running Python interpreter");
    }
    // Does nothing if there is no interpreter, and is then false.
    explicit Gil(std::nothrow_t) noexcept {
        if (detail::library && !PyGILState_Check()) {
            entered_ = detail::library.load()->enter();
            if (!entered_) return;
        }
        held_ = Py_IsInitialized();
        if (held_) detail::run_or_suspend([this] { state_ = PyGILState_Ensure(); });
    }
    Gil(const Gil&) = delete;
    Gil& operator=(const Gil&) = delete;
    ~Gil() {
        if (held_ && Py_IsInitialized()) PyGILState_Release(state_);
        if (entered_) detail::library.load()->leave();
    }
    explicit operator bool() const noexcept { return held_; }

private:
    PyGILState_STATE state_ = PyGILState_LOCKED;
    bool held_ = false, entered_ = false;
};

// A counted reference to any Python object, or to none. One that outlives the interpreter is leaked.
class Object {
public:
    Object() noexcept = default;
    Object(const Object& other) noexcept : Object(borrow(other.pointer_)) {}
    Object(Object&& other) noexcept : pointer_(other.release()) {}
    Object& operator=(Object other) noexcept {
        std::swap(pointer_, other.pointer_);
        return *this;
    }
    ~Object() {
        if (!pointer_) return;
        // Once Python is exiting a copy may have skipped its increment, so no destructor may decrement.
        if (Gil gil{std::nothrow}; gil && !detail::is_exiting()) {
            detail::run_or_suspend([this] { Py_DECREF(pointer_); });
        }
    }

    static Object steal(PyObject* pointer) noexcept {
        Object object;
        object.pointer_ = pointer;
        return object;
    }
    static Object borrow(PyObject* pointer) noexcept {
        if (!pointer) return {};
        if (Gil gil{std::nothrow}) Py_INCREF(pointer);
        return steal(pointer);
    }
    PyObject* ptr() const noexcept { return pointer_; }
    [[nodiscard]] PyObject* release() noexcept { return std::exchange(pointer_, nullptr); }

private:
    PyObject* pointer_ = nullptr;
};

}  // namespace ctensor
