// Scalar types and functions for the expressions in this directory's specs.
//
// Functions select with ?: instead of branching, so that loops over them vectorize. Signed
// arithmetic relies on -fwrapv. No input traps. NVRTC reads this file too, after cuda/kernels/library.h.
// CT_GENERATED_CODE omits the complex functions, whose headers would triple the compile time of a generated kernel,
// and vector_math.h, since such a kernel calls no library.
#pragma once

#ifndef __CUDACC_RTC__
#include <cmath>
#ifndef CT_GENERATED_CODE
#include <complex>
#endif
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#define CT_INLINE inline __attribute__((always_inline))
#endif

// The C library's functions, with their arities. glibc has had vector forms of the
// first group since 2.22 and of the second since 2.35, but declares them only under -ffast-math.
#define CT_LIBMVEC_2_22(UNARY, BINARY) UNARY(log) UNARY(sin) UNARY(cos) BINARY(pow)
#define CT_LIBMVEC_2_35(UNARY, BINARY)                                                                   \
    UNARY(exp2) UNARY(expm1) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)  \
    UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erfc) BINARY(atan2)

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__CUDACC_RTC__)
#define CT_SIMD noexcept __attribute__((simd("notinbranch"), const))
#define CT_VECTOR(name) extern "C" double name(double) CT_SIMD; extern "C" float name##f(float) CT_SIMD;
#define CT_VECTOR2(name) extern "C" double name(double, double) CT_SIMD; \
    extern "C" float name##f(float, float) CT_SIMD;
CT_LIBMVEC_2_22(CT_VECTOR, CT_VECTOR2) CT_VECTOR(exp)
CT_LIBMVEC_2_35(CT_VECTOR, CT_VECTOR2) CT_VECTOR(tanh) CT_VECTOR(erf)
#if !__GLIBC_PREREQ(2, 35) && !defined(CT_GENERATED_CODE)
#include "vector_math.h"
#endif
#endif

namespace ct {

// ---- Types: <dtype name>_t is the storage type of an element

template <class T>
struct Complex {
    T re, im;
    Complex() = default;
    CT_INLINE Complex(T real, T imaginary = 0) : re(real), im(imaginary) {}
};

using bool_t = unsigned char;  // any nonzero byte is true
using std::int8_t, std::int16_t, std::int32_t, std::int64_t;
using std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t;
enum class float16_t : uint16_t {};
enum class bfloat16_t : uint16_t {};
using float32_t = float;
using float64_t = double;
using complex64_t = Complex<float>;
using complex128_t = Complex<double>;

template <class T> constexpr bool is_complex = false;
template <class T> constexpr bool is_complex<Complex<T>> = true;
template <class T> constexpr bool is_integer = std::is_integral_v<T>;
template <class T> constexpr bool is_reduced_float = std::is_enum_v<T>;

// ---- Conversion

template <class To, class From>
CT_INLINE To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

CT_INLINE float upcast(bfloat16_t x) { return bit_cast<float>(uint32_t(x) << 16); }

CT_INLINE float upcast(float16_t x) {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(uint16_t(x)));
    return wide;
#endif
    int32_t magnitude = int32_t(x) & 0x7fff;
    int32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
    int32_t bits = magnitude < 0x400 ? bit_cast<int32_t>(float(magnitude) * 0x1p-24f) : normal;
    return bit_cast<float>(bits | (int32_t(x) & 0x8000) << 16);
}

CT_INLINE bfloat16_t downcast(float x, bfloat16_t) {
    uint32_t bits = bit_cast<uint32_t>(x);
    bits = (bits + 0x7fff + (bits >> 16 & 1)) | -uint32_t(x != x) >> 1;  // a NaN must not round to infinity
    return bfloat16_t(bits >> 16);
}

CT_INLINE float16_t downcast(float x, float16_t) {
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return float16_t(half);
#endif
    int32_t bits = bit_cast<int32_t>(x), magnitude = bits & 0x7fffffff;
    int32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Floats near 0.5 are 2^-24 apart, as float16 subnormals are, so the addition does the rounding.
    int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<int32_t>(0.5f);
    int32_t finite = magnitude < (127 - 14) << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return float16_t((magnitude > 0x7f800000 ? 0x7e00 : finite) | (bits >> 16 & 0x8000));
}

// A value outside the range of int32 or int64 becomes its minimum, as on x86-64. In C++ that cast is undefined.
template <class To, class From>
CT_INLINE To truncate_to_integer(From x) {
    constexpr auto limit = From(uint64_t(1) << (8 * sizeof(To) - 1));
    return To(std::abs(x) < limit ? x : -limit);
}

template <class To, class From>
CT_INLINE To convert(From x) {
    if constexpr (is_reduced_float<From>) return convert<To>(upcast(x));
    else if constexpr (is_complex<From> && is_complex<To>) return To(x.re, x.im);
    else if constexpr (is_complex<From> && std::is_same_v<To, bool>) return (x.re != 0) | (x.im != 0);
    else if constexpr (is_complex<From>) return convert<To>(x.re);
    else if constexpr (is_reduced_float<To>) return downcast(float(x), To());
    else if constexpr (is_integer<From> || !is_integer<To> || std::is_same_v<To, bool>) return To(x);
    // A float is converted through a sufficiently wide signed integer, so narrower integer types wrap around.
    else if constexpr (std::is_same_v<To, uint64_t>) return x > 0 && x < 0x1p64f ? To(x)
        : To(truncate_to_integer<int64_t>(x));
    else if constexpr (sizeof(To) < 4 || std::is_same_v<To, int32_t>) return To(truncate_to_integer<int32_t>(x));
    else return To(truncate_to_integer<int64_t>(x));
}

// ---- Real functions

using std::abs, std::floor, std::ceil, std::trunc, std::rint, std::sqrt;

// The std:: float overloads bypass the SIMD declarations above, and so would not vectorize.
#define CT_OVERLOAD(name) CT_INLINE double name(double a) { return ::name(a); } \
    CT_INLINE float name(float a) { return ::name##f(a); }
#define CT_OVERLOAD2(name) CT_INLINE double name(double a, double b) { return ::name(a, b); } \
    CT_INLINE float name(float a, float b) { return ::name##f(a, b); }
CT_LIBMVEC_2_22(CT_OVERLOAD, CT_OVERLOAD2)
CT_LIBMVEC_2_35(CT_OVERLOAD, CT_OVERLOAD2)

// a * b + c, rounded once if the processor has FMA.
template <class T>
CT_INLINE T multiply_add(T a, T b, T c) {
#ifdef __FP_FAST_FMA
    if constexpr (std::is_floating_point_v<T>) return std::fma(a, b, c);
#endif
    if constexpr (std::is_same_v<T, bool>) return (a & b) | c;
    else return a * b + c;
}

template <class T> CT_INLINE T max_propagate_nan(T a, T b) { T m = a > b ? a : b; return a != a ? a : m; }
template <class T> CT_INLINE T min_propagate_nan(T a, T b) { T m = a < b ? a : b; return a != a ? a : m; }
template <class T> CT_INLINE bool is_less_nan_last(T a, T b) { return !(a >= b) & (a == a); }  // NaN sorts last
template <class T> CT_INLINE bool is_infinite(T a) { return abs(a) == std::numeric_limits<T>::infinity(); }

CT_INLINE float select(bool condition, float a, float b) { return condition ? a : b; }
CT_INLINE float exp2_int(int32_t n) { return bit_cast<float>((n + 127) << 23); }

// Write exp(x) as 2^n * (1 + fraction), and return fraction. The polynomial is a Chebyshev fit.
CT_INLINE float reduce_exp_argument(float x, int32_t& n) {
    const float rounding_offset = 0x1.8p23f;
    float shifted = multiply_add(x, 1.44269504f, rounding_offset), rounded = shifted - rounding_offset;
    float r = multiply_add(rounded, -1.42860677e-6f, multiply_add(rounded, -0.693145752f, x));  // ln 2, in two parts
    float square = r * r, high = multiply_add(0.00139261759f, square, multiply_add(0.00836317334f, r, 0.0416665561f));
    n = bit_cast<int32_t>(shifted) - bit_cast<int32_t>(rounding_offset);
    return multiply_add(multiply_add(high, square, multiply_add(0.166665778f, r, 0.5f)), square, r);
}

// glibc's vector expf and tanhf fall back to scalar code for large arguments, such as masked attention scores.
CT_INLINE float exp(float x) {
    int32_t n;
    float fraction = reduce_exp_argument(x, n), half = exp2_int(n >> 1);  // 2^n itself may be out of range
    float power = multiply_add(fraction, half, half) * exp2_int(n - (n >> 1));
    return select(x < -104.0f, 0.0f, select(x > 89.0f, INFINITY, power));
}

CT_INLINE float tanh(float x) {
    int32_t n;
    float size = abs(x), fraction = reduce_exp_argument(2.0f * size, n);
    float expm1_2x = multiply_add(exp2_int(n), fraction, exp2_int(n) - 1.0f);
    return std::copysign(select(size > 10.0f, 1.0f, expm1_2x / (expm1_2x + 2.0f)), x);
}

CT_INLINE double exp(double x) { return std::exp(x); }
CT_INLINE double tanh(double x) { return std::tanh(x); }

template <class T> CT_INLINE T sigmoid(T x) { return T(1) / (T(1) + exp(-x)); }
template <class T>
CT_INLINE T silu_derivative(T x, T scale) {
    T s = sigmoid(x);
    return multiply_add(s * (T(1) - s), scale, s);
}

// 2^(a * b), if that is a normal number. Write the exponent as n + r. The polynomial is a minimax fit of 2^r.
CT_INLINE float exp2_product(float a, float b) {
    const float rounding_offset = 0x1.8p23f + 127;
    float shifted = multiply_add(a, b, rounding_offset), r = multiply_add(a, b, rounding_offset - shifted);
    float high = multiply_add(multiply_add(0.00132647285f, r, 0.00967151392f), r, 0.0555073358f);
    float power = multiply_add(multiply_add(multiply_add(high, r, 0.240222424f), r, 0.693147004f), r, 1.0f);
    return power * bit_cast<float>(bit_cast<uint32_t>(shifted) << 23);
}

// exp(-x * x / 2). The float version returns 0 where products with it would be subnormal, which is slow.
CT_INLINE double gaussian(double x) { return exp(-0.5 * x * x); }
CT_INLINE float gaussian(float x) { return select(x * x > 144.0f, 0.0f, exp2_product(x * x, -0.721347520f)); }

// The polynomials are minimax fits: of erf(x) / x - 1 below 1, and of log2(erfc(x)) from 1 to 4.
CT_INLINE double erf(double x) { return ::erf(x); }
CT_INLINE float erf(float x) {
    float square = x * x, size = select(4.0f < abs(x), 4.0f, abs(x));
    float ratio = multiply_add(multiply_add(-0.000563137471f, square, 0.00491754075f), square, -0.0267113031f);
    ratio = multiply_add(multiply_add(multiply_add(ratio, square, 0.112801799f), square, -0.376123262f), square,
                         0.128379122f);
    float exponent = multiply_add(multiply_add(-0.00165972796f, size, 0.0213204834f), size, -0.12787261f);
    exponent = multiply_add(multiply_add(multiply_add(exponent, size, -0.944227127f), size, -1.6121236f), size,
                            -0.00385425869f);
    return select(size >= 1.0f, std::copysign(1.0f - exp2_product(exponent, 1.0f), x), multiply_add(ratio, x, x));
}

// The standard normal distribution function. tail / gaussian(x) is a rational minimax fit, whose error in the tail is
// below 3e-8, and below 1e-6 of it.
CT_INLINE double normal_cdf(double x) { return 0.5 * erfc(x * -0.707106781186547524); }
CT_INLINE float normal_cdf(float x) {
    float t = select(abs(x) < 12.0f, abs(x), 12.0f);
    float numerator = multiply_add(multiply_add(0.0147213982f, t, 0.109794378f), t, 0.345160723f);
    float denominator = multiply_add(multiply_add(0.0369108394f, t, 0.274873078f), t, 0.907034695f);
    denominator = multiply_add(multiply_add(denominator, t, 1.48820364f), t, 1.0f);
    float tail = multiply_add(numerator, t, 0.5f) / denominator * gaussian(x);
    return select(x < 0, tail, 1.0f - tail);
}

// A decaying average would stay subnormal indefinitely, and subnormal arithmetic is slow on many processors.
template <class T>
CT_INLINE T flush_denormal(T x) {
    return abs(x) < T(sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022) ? T(0) : x;
}

template <class T>
CT_INLINE T scaled_hypot(T a, T b) {
    double x = a, y = b, size = abs(x) + abs(y), scale = 1, inverse_scale = 1;
    if constexpr (sizeof(T) == 8) {
        scale = size > 0x1p400 ? 0x1p-600 : size < 0x1p-400 ? 0x1p600 : 1;
        inverse_scale = size > 0x1p400 ? 0x1p600 : size < 0x1p-400 ? 0x1p-600 : 1;
    }
    x *= scale, y *= scale;
    return is_infinite(a) | is_infinite(b) ? T(INFINITY) : T(sqrt(multiply_add(x, x, y * y)) * inverse_scale);
}

template <class T>
CT_INLINE T log_add_exp(T a, T b) {
    T difference = a == b ? T(0) : -abs(a - b);  // the difference of equal infinities is NaN
    return max_propagate_nan(a, b) + log1p(exp(difference));
}

template <class T> CT_INLINE T xlogy(T a, T b) { return a * log((a == 0) & (b == b) ? T(1) : b); }

template <class T>
CT_INLINE T sinc(T a) {
    T rounded = rint(a), sine = sin((a - rounded) * T(M_PI)) / a * T(1 / M_PI);  // exact at integers
    return abs(a) < T(1e-10) ? T(1) : rounded / 2 == floor(rounded / 2) ? sine : -sine;
}

CT_INLINE double log_gamma(double a) {
#ifdef __CUDACC_RTC__
    return std::lgamma(a);
#else
    int sign;  // lgamma writes the sign to a global variable, which is a data race
    return ::lgamma_r(a, &sign);
#endif
}

// log_gamma and digamma are branch-free: reflect a negative argument, apply the recurrence, then the asymptotic series.
CT_INLINE float log_gamma(float a) {
    double x = a < 0 ? 1.0 - a : a, y = x + 8, z = 1 / (y * y), product = 1;
    for (int k = 0; k < 8; k++) product *= x + k;
    double series = (1. / 12 - z * (1. / 360 - z * (1. / 1260 - z * (1. / 1680 - z / 1188)))) / y;
    double sine = abs(sin(M_PI * (a - rint(a)))) / M_PI;
    double stirling = (y - 0.5) * log(y) - y + 0.918938533204672742 + series;
    double log_product = log(a < 0 ? product / sine : product);
    double result = a < 0 ? log_product - stirling : stirling - log_product;
    return is_infinite(a) ? INFINITY : (a == 1) | (a == 2) ? 0.0f : float(result);
}

template <class T>
CT_INLINE T digamma(T a) {
    double x = a < 0 ? 1.0 - a : a, y = x + 10, z = 1 / (y * y), clamped = min_propagate_nan(x, 1e20);
    double numerator = 0, denominator = 1;
    for (int k = 0; k < 10; k++) numerator = numerator * (clamped + k) + denominator, denominator *= clamped + k;
    double tail = 1. / 240 - z * (1. / 132 - z * (691. / 32760 - z / 12));
    double sum = log(y) - 0.5 / y - z * (1. / 12 - z * (1. / 120 - z * (1. / 252 - z * tail)))
        - numerator / denominator;
    double fraction = a - rint(a), reflection = M_PI / tan(M_PI * fraction);
    return a == 0 ? -1 / a : a > 0 ? T(sum) : fraction == 0 ? T(INFINITY - INFINITY) : T(sum - reflection);
}

template <class T, class N>
CT_INLINE T power_by_squaring(T base, N exponent) {
    T result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

// The sum of (x + k) ** -s over k from 0, by the Euler-Maclaurin formula. x is not negative.
inline double zeta(int s, double x) {
    const double ratios[] = {1. / 12, -1. / 720, 1. / 30240, -1. / 1209600, 1. / 47900160, -691. / 1307674368000};
    double sum = 0, tail = 0, term = s;
    for (; x < 10 + s; x++) sum += power_by_squaring(1 / x, s);
    double z = 1 / x;
    for (int k = 0; k < 6; k++) tail += ratios[k] * term, term *= (s + 2 * k + 1) * (s + 2 * k + 2) * z * z;
    return sum + power_by_squaring(z, s - 1) * (1.0 / (s - 1) + (0.5 + tail * z) * z);
}

// The nth derivative of digamma. For x < 0, subtract the excess terms from the periodic sum over all integers k.
inline double polygamma(double x, int n) {
    double sign = n % 2 ? 1 : -1, fraction = x - floor(x), factorial = 1;
    for (int k = 2; k <= n; k++) factorial *= k;
    double sum = x < 0 ? zeta(n + 1, fraction) + sign * (zeta(n + 1, 1 - fraction) - zeta(n + 1, 1 - x))
                       : zeta(n + 1, x);
    return sign * factorial * sum;
}

// nextafter on the bits of floats, passed as signed integers: adjacent floats have adjacent bit patterns.
template <class T>
CT_INLINE T next_after(T a, T b, T infinity) {
    constexpr T magnitude_mask = std::make_unsigned_t<T>(-1) >> 1;
    T from = a & magnitude_mask, to = b & magnitude_mask, step = (to > from) & ((a ^ b) >= 0) ? 1 : -1;
    T next = (a == b) | ((from | to) == 0) ? b : from == 0 ? T((b & ~magnitude_mask) | 1) : T(a + step);
    return (from > infinity) | (to > infinity) ? T(infinity | infinity >> 1) : next;
}

// ---- Division, powers and shifts

template <class T>
CT_INLINE T truncated_quotient(T a, T b) {
    bool is_minus_one = std::is_signed_v<T> && b == T(-1);  // the minimum integer divided by -1 would trap
    T divisor = (b == 0) | is_minus_one ? T(1) : b, result;
    // Floating-point division vectorizes, and truncates exactly if the mantissa is wider than the integer.
    if constexpr (sizeof(T) <= 2) result = convert<T>(float(a) / float(divisor));
    else if constexpr (sizeof(T) == 4) result = T(double(a) / double(divisor));
    else result = a / divisor;
    return is_minus_one ? T(-result) : result;
}

// Whether a float's quotient is small enough for fmod_fast to be exact.
template <class T>
CT_INLINE bool can_use_fmod_fast(T a, T b) {
#ifndef __FP_FAST_FMA
    if (sizeof(T) == 8) return false;
#endif
    return (abs(a) < abs(b) * T(sizeof(T) == 4 ? 0x1p28 : 0x1p50)) & !is_infinite(b);
}

template <class T>
CT_INLINE T fmod_fast(T a, T b) {
    double x = abs(a), y = abs(b), remainder = multiply_add(-trunc(x / y), y, x);
    // The quotient is at most one too large.
    return std::copysign(T(remainder < 0 ? remainder + y : remainder), a);
}

template <class T>
CT_INLINE T truncated_remainder(T a, T b) {
    if constexpr (is_integer<T>) return a - truncated_quotient(a, b) * b;
    else return can_use_fmod_fast(a, b) ? fmod_fast(a, b) : std::fmod(a, b);
}

// `remainder` is truncated_remainder(a, b).
template <class T>
CT_INLINE bool needs_floor_correction(T remainder, T b) {
    return (remainder != 0) & ((remainder < 0) != (b < 0));
}

template <class T>
CT_INLINE T floor_remainder(T remainder, T b) {
    return needs_floor_correction(remainder, b) ? T(remainder + b) : remainder;
}

template <class T>
CT_INLINE T floor_quotient(T remainder, T a, T b) {
    if constexpr (is_integer<T>) return truncated_quotient(a, b) - needs_floor_correction(remainder, b);
    else {
        T rounded = rint((a - remainder) / b - (needs_floor_correction(remainder, b) ? T(1) : T(0))), ratio = a / b;
        return b == 0 ? ratio : rounded == 0 ? std::copysign(T(0), ratio) : rounded;
    }
}

template <class T>
CT_INLINE T integer_power(T base, T exponent) {
    if (exponent < T(0)) return base == T(-1) ? (exponent & 1 ? base : 1) : base == 1;
    return power_by_squaring(base, exponent);
}

// For an exponent from 0 to 63. The constant trip count lets the loop unroll.
template <class T>
CT_INLINE T integer_power_fast(T base, T exponent) {
    T result = 1;
    for (int bit = 0; bit < 6; bit++) result *= exponent >> bit & 1 ? base : T(1), base *= base;
    return result;
}

template <class T> CT_INLINE auto unsigned_abs(T a) { return std::make_unsigned_t<T>(a < T(0) ? -a : a); }

template <class T>
CT_INLINE T gcd(T a, T b) {
    auto x = unsigned_abs(a), y = unsigned_abs(b);
    for (auto remainder = x; y; x = y, y = remainder) remainder = x % y;
    return x;
}

template <class T>
CT_INLINE T lcm(T a, T b, T divisor) {
    T product = truncated_quotient(a, divisor) * b;
    return unsigned_abs(product);
}

template <class T> CT_INLINE bool is_shift_out_of_range(T n) { return std::make_unsigned_t<T>(n) >= 8 * sizeof(T); }

// x86 cannot shift SIMD lanes of 8 bits by different counts, so those take one constant shift for each bit of n.
template <class T>
CT_INLINE T shift_left(T a, T n) {
    auto x = std::make_unsigned_t<T>(a);
    if constexpr (sizeof(T) == 1) x = n & 1 ? x << 1 : x, x = n & 2 ? x << 2 : x, x = n & 4 ? x << 4 : x;
    return is_shift_out_of_range(n) ? 0 : sizeof(T) == 1 ? x : x << n;
}

template <class T>
CT_INLINE T shift_right(T a, T n) {
    if constexpr (sizeof(T) == 1) a = n & 1 ? a >> 1 : a, a = n & 2 ? a >> 2 : a, a = n & 4 ? a >> 4 : a;
    return is_shift_out_of_range(n) ? T(-(a < T(0))) : sizeof(T) == 1 ? a : T(a >> n);
}

// ---- Complex numbers

#ifndef CT_GENERATED_CODE

// GCC's vectorizer fuses a complex product even under -ffp-contract=off, and a loop's scalar tail
// would then round differently from its body.
template <class T>
CT_INLINE T prevent_fusion(T product) {
#if __GNUC__ >= 12 && !defined(__CUDACC_RTC__)
    return __builtin_assoc_barrier(product);
#else
    return product;
#endif
}

#define CT_COMPLEX template <class T> CT_INLINE Complex<T>
CT_COMPLEX operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
CT_COMPLEX operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
CT_COMPLEX operator-(Complex<T> a) { return {-a.re, -a.im}; }
CT_COMPLEX operator*(Complex<T> a, Complex<T> b) {
    return {prevent_fusion(a.re * b.re) - prevent_fusion(a.im * b.im),
            prevent_fusion(a.re * b.im) + prevent_fusion(a.im * b.re)};
}
CT_COMPLEX conj(Complex<T> a) { return {a.re, -a.im}; }
template <class T> CT_INLINE bool operator==(Complex<T> a, Complex<T> b) { return (a.re == b.re) & (a.im == b.im); }
template <class T> CT_INLINE bool operator!=(Complex<T> a, Complex<T> b) { return !(a == b); }
template <class T> CT_INLINE bool is_infinite(Complex<T> a) { return is_infinite(a.re) | is_infinite(a.im); }
template <class T> CT_INLINE T abs(Complex<T> a) { return scaled_hypot(a.re, a.im); }

// Smith's method, which avoids intermediate overflow.
CT_COMPLEX operator/(Complex<T> a, Complex<T> b) {
    if (b == Complex<T>(0)) return {a.re / abs(b.re), a.im / abs(b.im)};
    if (abs(b.re) < abs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    T ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
}

#define CT_COMPLEX_FUNCTION(name, formula)                 \
    template <class T> Complex<T> name(Complex<T> a) {     \
        std::complex<double> z(a.re, a.im), w = formula;   \
        return {T(w.real()), T(w.imag())};                 \
    }
#define CT_STANDARD(name) CT_COMPLEX_FUNCTION(name, std::name(z))
CT_STANDARD(sqrt) CT_STANDARD(exp) CT_STANDARD(log) CT_STANDARD(sin) CT_STANDARD(cos) CT_STANDARD(tan)
CT_STANDARD(asin) CT_STANDARD(acos) CT_STANDARD(atan) CT_STANDARD(sinh) CT_STANDARD(cosh) CT_STANDARD(tanh)
CT_STANDARD(asinh) CT_STANDARD(acosh) CT_STANDARD(atanh)
CT_COMPLEX_FUNCTION(exp2, std::exp(z * M_LN2))
CT_COMPLEX_FUNCTION(log2, std::log(z) / M_LN2)
CT_COMPLEX_FUNCTION(log10, std::log(z) / M_LN10)
CT_COMPLEX_FUNCTION(expm1, std::abs(z) < 0.5 ? 2.0 * std::exp(z / 2.0) * std::sinh(z / 2.0) : std::exp(z) - 1.0)
CT_COMPLEX_FUNCTION(log1p, std::abs(z) < 0.5 ? 2.0 * std::atanh(z / (z + 2.0)) : std::log(z + 1.0))

CT_COMPLEX sinc(Complex<T> a) { return a == Complex<T>(0) ? 1 : sin(a * Complex<T>(M_PI)) / (a * Complex<T>(M_PI)); }
CT_COMPLEX log_add_exp(Complex<T> a, Complex<T> b) {
    return a.re < b.re ? b + log1p(exp(a - b)) : a + log1p(exp(b - a));
}

template <class T>
Complex<T> pow(Complex<T> a, Complex<T> b) {
    if (b == Complex<T>(0)) return {1, 0};
    auto w = std::pow(std::complex<double>(a.re, a.im), std::complex<double>(b.re, b.im));
    return {T(w.real()), T(w.imag())};
}

#endif  // CT_GENERATED_CODE

}  // namespace ct
