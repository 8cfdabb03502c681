// Errors, conversions and calls.
#pragma once

#include "object.hpp"

#include <complex>
#include <exception>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace ctensor {

// A Python exception. what() is its message.
class Error : public std::runtime_error {
public:
    // Takes over the exception that is set in this thread. The caller holds the GIL.
    static Error fetch() {
        if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "got a null PyObject*");
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyErr_NormalizeException(&type, &value, &traceback);
        if (traceback) PyException_SetTraceback(value, traceback);
        Py_XDECREF(type);
        Py_XDECREF(traceback);
        Object instance = Object::steal(value), text = Object::steal(PyObject_Str(value));
        if (text.ptr()) text = Object::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
        PyErr_Clear();
        const char* message = text.ptr() ? PyBytes_AsString(text.ptr()) : "";
        return Error(*message ? message : Py_TYPE(value)->tp_name, std::move(instance));
    }

    // Whether Python's `except type:` would catch it.
    bool matches(PyObject* type) const {
        Gil gil;
        return PyErr_GivenExceptionMatches(exception_.ptr(), type);
    }
    // Raises it in Python again. The caller holds the GIL.
    void restore() const noexcept { PyErr_SetObject(PyExceptionInstance_Class(exception_.ptr()), exception_.ptr()); }

private:
    Error(const char* message, Object instance) : std::runtime_error(message), exception_(std::move(instance)) {}

    Object exception_;
};

// A keyword argument for call().
template <class T>
struct Keyword {
    const char* name;
    T value;
};

template <class T>
Keyword<T> keyword(const char* name, T value) {
    return {name, std::move(value)};
}

// Callers of this namespace must hold the GIL, unless the function acquires it.
namespace detail {

template <bool condition>
using If = std::enable_if_t<condition, int>;

template <class T>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<std::complex<T>> = true;

template <class... Values>
[[noreturn]] void throw_error(PyObject* type, const char* format, Values... values) {
    Gil gil;
    PyErr_Format(type, format, values...);
    throw Error::fetch();
}

inline Object steal_or_throw(PyObject* result) {
    if (!result) throw Error::fetch();
    return Object::steal(result);
}

template <class T>
T check_result(T result) {
    if (result == T(-1) && PyErr_Occurred()) throw Error::fetch();
    return result;
}

inline const ctensor_table& api() {
    if (!library) library = ctensor_api();
    if (!library) throw Error::fetch();
    return *library;
}

// Convert<T> has `to` Python, `from` it, or both.
template <class T, class = int>
struct Convert;

template <class T>
Object to_python(const T& value) {
    return Convert<std::decay_t<const T>>::to(value);
}

template <>
struct Convert<void> {
    static void from(PyObject*) {}
};

template <>
struct Convert<Object> {
    static Object to(const Object& value) { return Object::borrow(value.ptr() ? value.ptr() : Py_None); }
    static Object from(PyObject* value) { return Object::borrow(value); }
};

template <>
struct Convert<std::nullopt_t> {
    static Object to(std::nullopt_t) { return Object::borrow(Py_None); }
};

template <>
struct Convert<bool> {
    static Object to(bool value) { return Object::borrow(value ? Py_True : Py_False); }
    static bool from(PyObject* value) { return check_result(PyObject_IsTrue(value)); }
};

template <class T>
struct Convert<T, If<std::is_integral_v<T>>> {
    static Object to(T value) {
        return steal_or_throw(std::is_signed_v<T> ? PyLong_FromLongLong(static_cast<long long>(value))
                                                  : PyLong_FromUnsignedLongLong(static_cast<unsigned long long>(value)));
    }
    static T from(PyObject* value) {
        Object integer = steal_or_throw(PyNumber_Long(value));
        std::conditional_t<std::is_signed_v<T>, long long, unsigned long long> wide;
        if constexpr (std::is_signed_v<T>) wide = check_result(PyLong_AsLongLong(integer.ptr()));
        else wide = check_result(PyLong_AsUnsignedLongLong(integer.ptr()));
        if (static_cast<T>(wide) != wide) {
            throw_error(PyExc_OverflowError, "%R does not fit an integer of %zu bits", value, 8 * sizeof(T));
        }
        return static_cast<T>(wide);
    }
};

template <class T>
struct Convert<T, If<std::is_floating_point_v<T>>> {
    static Object to(T value) { return steal_or_throw(PyFloat_FromDouble(static_cast<double>(value))); }
    static T from(PyObject* value) { return static_cast<T>(check_result(PyFloat_AsDouble(value))); }
};

template <class T>
struct Convert<std::complex<T>> {
    static Object to(std::complex<T> value) {
        return steal_or_throw(PyComplex_FromDoubles(value.real(), value.imag()));
    }
    static std::complex<T> from(PyObject* value) {
        Py_complex parts = PyComplex_AsCComplex(value);
        return {static_cast<T>(check_result(parts.real)), static_cast<T>(parts.imag)};
    }
};

template <class T>
struct Convert<T, If<std::is_convertible_v<T, std::string_view>>> {
    static Object to(std::string_view value) {
        return steal_or_throw(PyUnicode_FromStringAndSize(value.data(), static_cast<Py_ssize_t>(value.size())));
    }
    static std::string from(PyObject* value) {
        Object text = steal_or_throw(PyObject_Str(value));
        Py_ssize_t length;
        const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
        if (!bytes) throw Error::fetch();
        return {bytes, static_cast<size_t>(length)};
    }
};

template <class T>
struct Convert<std::vector<T>> {
    static Object to(const std::vector<T>& values) {
        Object tuple = steal_or_throw(PyTuple_New(static_cast<Py_ssize_t>(values.size())));
        Py_ssize_t i = 0;
        for (const T& value : values) PyTuple_SetItem(tuple.ptr(), i++, to_python(value).release());
        return tuple;
    }
    static std::vector<T> from(PyObject* sequence) {
        Object tuple = steal_or_throw(PySequence_Tuple(sequence));
        std::vector<T> values;
        for (Py_ssize_t i = 0; i < PyTuple_Size(tuple.ptr()); ++i) {
            values.push_back(Convert<T>::from(PyTuple_GetItem(tuple.ptr(), i)));
        }
        return values;
    }
};

// `path` may have dots, as in "linalg.solve".
template <class Result = Object>
Result attribute(PyObject* owner, std::string_view path) {
    size_t dot = path.find('.');
    // Interned, so that the type's method cache finds the name and does not fill with copies of it.
    PyObject* name = to_python(path.substr(0, dot)).release();
    PyUnicode_InternInPlace(&name);
    Object found = steal_or_throw(PyObject_GetAttr(owner, Object::steal(name).ptr()));
    if (dot != path.npos) return attribute<Result>(found.ptr(), path.substr(dot + 1));
    return Convert<Result>::from(found.ptr());
}

struct Arguments {
    std::vector<Object> positional;
    Object keywords;
};

template <class T>
void add(Arguments& arguments, const T& value) {
    arguments.positional.push_back(to_python(value));
}

template <class T>
void add(Arguments& arguments, const Keyword<T>& argument) {
    if (!arguments.keywords.ptr()) arguments.keywords = steal_or_throw(PyDict_New());
    Object name = to_python(argument.name);
    if (check_result(PyDict_Contains(arguments.keywords.ptr(), name.ptr()))) {
        throw_error(PyExc_TypeError, "got more than one %s", argument.name);
    }
    check_result(PyDict_SetItem(arguments.keywords.ptr(), name.ptr(), to_python(argument.value).ptr()));
}

template <class Result, class... Values>
Result invoke(PyObject* owner, std::string_view name, const Values&... values) {
    Arguments arguments;
    (add(arguments, values), ...);
    Object function = attribute(owner, name), positional = to_python(arguments.positional);
    Object result = steal_or_throw(PyObject_Call(function.ptr(), positional.ptr(), arguments.keywords.ptr()));
    return Convert<Result>::from(result.ptr());
}

template <class T>
std::string to_string(const T& value) {
    Gil gil;
    return Convert<std::string>::from(to_python(value).ptr());
}

}  // namespace detail

class Tensor;

// Calls `ctensor.<name>(values...)`.
template <class Result = Tensor, class... Values>
Result call(std::string_view name, const Values&... values) {
    Gil gil;
    return detail::invoke<Result>(detail::api().module, name, values...);
}

// The body of an extension's function: returns what `body` does as a new reference, or raises what it throws.
template <class Body>
PyObject* guarded(Body&& body) {
    try {
        if constexpr (std::is_void_v<decltype(body())>) {
            body();
            Py_RETURN_NONE;
        } else {
            return detail::to_python(body()).release();
        }
    } catch (const Error& error) {
        error.restore();
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    } catch (...) {
        if (!std::current_exception()) throw;  // not a C++ exception: the thread is being terminated
        PyErr_SetString(PyExc_RuntimeError, "C++ threw something that is not a std::exception");
    }
    return nullptr;
}

namespace detail {

// Runs `body` as Python runs __del__: a pending exception is preserved, and a new one is only reported.
template <class Body>
void run_finalizer(Body&& body) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyObject* none = guarded(body)) Py_DECREF(none);
    else PyErr_WriteUnraisable(nullptr);
    PyErr_Restore(type, value, traceback);
}

}  // namespace detail

}  // namespace ctensor
