// The vector functions that libmvec gained in glibc 2.35, for code that is compiled against an older glibc.
//
// GCC calls them by their names in the x86-64 vector ABI. These definitions have those names, and are private to each
// module. Each forwards to the libmvec of the running process if that has the function, and otherwise calls the scalar
// function for each lane. scalar_math.h includes this file, and --gc-sections discards the unused definitions.
#pragma once

#include <dlfcn.h>

namespace libmvec {

using float32x4 [[gnu::vector_size(16)]] = float;
using float32x8 [[gnu::vector_size(32)]] = float;
using float32x16 [[gnu::vector_size(64)]] = float;
using float64x2 [[gnu::vector_size(16)]] = double;
using float64x4 [[gnu::vector_size(32)]] = double;
using float64x8 [[gnu::vector_size(64)]] = double;

__attribute__((cold, noinline)) inline void* find_function(const char* symbol) {
    void* library = dlopen("libmvec.so.1", RTLD_NOW);
    return library ? dlsym(library, symbol) : nullptr;
}

// noipa keeps `function` opaque. GCC would otherwise vectorize this loop into a call of its own caller.
template <class Function, class Vector, class... Vectors>
__attribute__((noipa)) Vector map_lanes(Function* function, Vector first, Vectors... others) {
    for (unsigned i = 0; i < sizeof first / sizeof first[0]; i++) first[i] = function(first[i], others[i]...);
    return first;
}

}  // namespace libmvec

#define CT_FORWARD(symbol, name, Vector, Signature, parameters, ...)                                 \
    extern "C" inline __attribute__((used, visibility("hidden"))) Vector symbol parameters {         \
        static const auto function = decltype(&symbol)(libmvec::find_function(#symbol));             \
        return function ? function(__VA_ARGS__) : libmvec::map_lanes<Signature>(name, __VA_ARGS__);  \
    }

// The prefix of a symbol has the letter of the instruction set and the lane count. A "v" for each operand follows.
#define CT_FORWARD_UNARY(prefix, name, T, Vector) CT_FORWARD(prefix##v_##name, name, Vector, T(T), (Vector a), a)
#define CT_FORWARD_BINARY(prefix, name, T, Vector) \
    CT_FORWARD(prefix##vv_##name, name, Vector, T(T, T), (Vector a, Vector b), a, b)

#define CT_FORWARD_SSE(FORWARD, name) \
    FORWARD(_ZGVbN2, name, double, libmvec::float64x2) FORWARD(_ZGVbN4, name##f, float, libmvec::float32x4)
#ifdef __AVX2__
#define CT_FORWARD_AVX2(FORWARD, name) \
    FORWARD(_ZGVdN4, name, double, libmvec::float64x4) FORWARD(_ZGVdN8, name##f, float, libmvec::float32x8)
#else
#define CT_FORWARD_AVX2(FORWARD, name)
#endif
#ifdef __AVX512F__
#define CT_FORWARD_AVX512(FORWARD, name) \
    FORWARD(_ZGVeN8, name, double, libmvec::float64x8) FORWARD(_ZGVeN16, name##f, float, libmvec::float32x16)
#else
#define CT_FORWARD_AVX512(FORWARD, name)
#endif

#define CT_FORWARD_ALL(...) CT_FORWARD_SSE(__VA_ARGS__) CT_FORWARD_AVX2(__VA_ARGS__) CT_FORWARD_AVX512(__VA_ARGS__)
#define CT_FORWARD_ALL_UNARY(name) CT_FORWARD_ALL(CT_FORWARD_UNARY, name)
#define CT_FORWARD_ALL_BINARY(name) CT_FORWARD_ALL(CT_FORWARD_BINARY, name)
CT_LIBMVEC_2_35(CT_FORWARD_ALL_UNARY, CT_FORWARD_ALL_BINARY) CT_FORWARD_ALL_UNARY(tanh)
CT_FORWARD_ALL_UNARY(erf)
