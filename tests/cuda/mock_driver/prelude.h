// The built-ins that NVRTC predefines. No system header is included, because those dominate compile time.
#include "kernel.h"

#define __CUDACC_RTC__ 1
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __syncthreads() void(mock_barrier(__LINE__))
#define __syncthreads_count(predicate) mock_barrier(__LINE__, predicate)
#define __syncthreads_or(predicate) (mock_barrier(__LINE__, predicate) != 0)
#define __syncthreads_and(predicate) (mock_barrier(__LINE__, !(predicate)) == 0)
#define __threadfence()
#define __threadfence_block()
#define __threadfence_system()

// Blocks run one at a time, so shared memory is the module's uninitialized data, poisoned again for each.
#define __shared__ static
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

// The initial value keeps it out of that data.
static ThreadCoordinates mock_coordinates = {{1}};
#define threadIdx (mock_coordinates.thread)
#define blockIdx (mock_coordinates.block)
#define blockDim (mock_coordinates.threads)
#define gridDim (mock_coordinates.blocks)

template <class Arguments> Arguments mock_parameter(void (*)(Arguments));

namespace ct::kernel {}  // where the library has its kernels

#define MOCK_ENTRY(name, max_threads, static_shared_bytes)                            \
    using namespace ct::kernel;                                                          \
    static void mock_call_##name(const void *arguments) {                             \
        name(*static_cast<const decltype(mock_parameter(name)) *>(arguments));        \
    }                                                                                    \
    extern "C" __attribute__((visibility("default"))) const Kernel mock_kernel_##name = { \
        mock_call_##name, sizeof(mock_parameter(name)), max_threads, static_shared_bytes,  \
        &mock_coordinates, __bss_start, _end};

using size_t = decltype(sizeof 0);
extern "C" void *memcpy(void *, const void *, size_t) noexcept;

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long>(a) * b >> 32; }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline unsigned __brev(unsigned a) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (a >> bit & 1) << (31 - bit);
    return reversed;
}
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
template <class T> T __ldg(const T *address) { return *address; }
template <class T> T __ldcg(const T *address) { return *address; }
template <class T> T __ldcs(const T *address) { return *address; }
template <class T> void __stcs(T *address, T value) { *address = value; }

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

// A lane that `source_lane` puts outside its run of `width` lanes keeps its own value.
template <class T> T mock_shuffle(unsigned mask, T value, int source_lane, int width) {
    static_assert(sizeof(T) <= 8);
    const int lane = mock_get_lane();
    union { unsigned long word; T value; } bits = {};
    bits.value = value;
    bits.word = mock_exchange_in_warp(mask, bits.word, unsigned(source_lane ^ lane) < width ? source_lane : lane);
    return bits.value;
}
#define MOCK_SHUFFLE(name, source_lane)                                             \
    template <class T> T name(unsigned mask, T value, int operand, int width = 32) { \
        const int lane = mock_get_lane();                                           \
        return mock_shuffle(mask, value, source_lane, width);                       \
    }
MOCK_SHUFFLE(__shfl_sync, (lane & -width) | (operand & (width - 1)))
MOCK_SHUFFLE(__shfl_xor_sync, lane ^ operand)
MOCK_SHUFFLE(__shfl_up_sync, lane - operand)
MOCK_SHUFFLE(__shfl_down_sync, lane + operand)
inline unsigned __ballot_sync(unsigned mask, int predicate) { return mock_exchange_in_warp(mask, predicate, BALLOT); }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }

template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    static_assert(sizeof(T) <= 8);
    unsigned long word = 0;
    memcpy(&word, &value, sizeof value);
    const unsigned lanes = mock_exchange_in_warp(mask, word, ALL_GATHER);
    unsigned peers = 0;
    for (int lane = 0; lane < 32; lane++) peers |= unsigned(mock_get_lane_value(lane) == word) << lane;
    return peers & lanes;
}

// These need compute capability 8.0.
#define MOCK_REDUCE(name, T, expression)                                                              \
    inline T name(unsigned mask, T a) {                                                               \
        const unsigned lanes = mock_exchange_in_warp(mask, a, ALL_GATHER) & ~(1u << mock_get_lane()); \
        for (int lane = 0; lane < 32; lane++)                                                         \
            if (const T b = mock_get_lane_value(lane); lanes >> lane & 1) a = expression;             \
        return a;                                                                                     \
    }
MOCK_REDUCE(__reduce_add_sync, int, unsigned(a) + b) MOCK_REDUCE(__reduce_add_sync, unsigned, a + b)
MOCK_REDUCE(__reduce_min_sync, int, a < b ? a : b) MOCK_REDUCE(__reduce_min_sync, unsigned, a < b ? a : b)
MOCK_REDUCE(__reduce_max_sync, int, a > b ? a : b) MOCK_REDUCE(__reduce_max_sync, unsigned, a > b ? a : b)
MOCK_REDUCE(__reduce_or_sync, unsigned, a | b) MOCK_REDUCE(__reduce_and_sync, unsigned, a & b)

// Threads change only at barriers and shuffles, so plain operations are atomic.
#define MOCK_ADD(T)                        \
    inline T atomicAdd(T *address, T value) { \
        T old = *address;                     \
        *address = old + value;               \
        return old;                           \
    }
#define MOCK_CAS(T)                                    \
    inline T atomicCAS(T *address, T expected, T value) { \
        T old = *address;                                 \
        if (old == expected) *address = value;            \
        return old;                                       \
    }
MOCK_ADD(int) MOCK_ADD(unsigned) MOCK_ADD(unsigned long long) MOCK_ADD(float) MOCK_ADD(double)
MOCK_CAS(int) MOCK_CAS(unsigned) MOCK_CAS(unsigned long long)
template <class T> T atomicExch(T *address, decltype(T()) value) {
    T old = *address;
    *address = value;
    return old;
}
template <class T> T atomicOr(T *address, decltype(T()) value) { return atomicExch(address, *address | value); }
template <class T> T atomicAnd(T *address, decltype(T()) value) { return atomicExch(address, *address & value); }
inline unsigned atomicInc(unsigned *address, unsigned limit) {
    return atomicExch(address, *address >= limit ? 0 : *address + 1);
}
// The vector forms need compute capability 9.0, and global memory.
inline float2 atomicAdd(float2 *address, float2 value) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
inline float4 atomicAdd(float4 *address, float4 value) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
            atomicAdd(&address->w, value.w)};
}
template <class T, class V> T atomicMax(T *address, V value) {
    return atomicExch(address, *address < value ? value : *address);
}
template <class T, class V> T atomicMin(T *address, V value) {
    return atomicExch(address, *address > value ? value : *address);
}

#define MOCK_UNARY(name)                       \
    extern "C" double name(double) noexcept;  \
    extern "C" float name##f(float) noexcept; \
    inline float name(float x) { return name##f(x); }
#define MOCK_BINARY(name)                              \
    extern "C" double name(double, double) noexcept; \
    extern "C" float name##f(float, float) noexcept; \
    inline float name(float x, float y) { return name##f(x, y); }
MOCK_UNARY(sqrt) MOCK_UNARY(fabs) MOCK_UNARY(floor) MOCK_UNARY(ceil) MOCK_UNARY(trunc) MOCK_UNARY(rint)
MOCK_UNARY(exp) MOCK_UNARY(exp2) MOCK_UNARY(expm1) MOCK_UNARY(log) MOCK_UNARY(log2) MOCK_UNARY(log10) MOCK_UNARY(log1p)
MOCK_UNARY(sin) MOCK_UNARY(cos) MOCK_UNARY(tan) MOCK_UNARY(asin) MOCK_UNARY(acos) MOCK_UNARY(atan)
MOCK_UNARY(sinh) MOCK_UNARY(cosh) MOCK_UNARY(tanh) MOCK_UNARY(asinh) MOCK_UNARY(acosh) MOCK_UNARY(atanh)
MOCK_UNARY(erf) MOCK_UNARY(erfc) MOCK_UNARY(lgamma)
MOCK_BINARY(fmax) MOCK_BINARY(fmin)
MOCK_BINARY(copysign) MOCK_BINARY(fmod) MOCK_BINARY(hypot) MOCK_BINARY(atan2) MOCK_BINARY(pow)

extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrt(static_cast<double>(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }

inline float __expf(float x) { return expf(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }
