// The part of the C++ library that scalar_math.h uses, since NVRTC provides no standard headers. libcu++ would make
// every kernel compile over ten times slower, and in CUDA 13.0 its complex sqrt and atanh lose precision.
#define CT_INLINE __forceinline__
#define __FP_FAST_FMA 1
#define INFINITY (::std::numeric_limits<float>::infinity())
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846

namespace std {

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

template <class A, class B> constexpr bool is_same_v = false;
template <class A> constexpr bool is_same_v<A, A> = true;
template <class T> constexpr bool is_enum_v = __is_enum(T);
template <class T> constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <class T> constexpr bool is_integral_v = !(__is_enum(T) || __is_class(T) || is_floating_point_v<T>);
template <class T> constexpr bool is_signed_v = T(-1) < T(1);

template <bool condition, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool condition, class A, class B> using conditional_t = typename conditional<condition, A, B>::type;
template <class T> using make_unsigned_t = conditional_t<sizeof(T) <= 2,
    conditional_t<sizeof(T) == 1, uint8_t, uint16_t>, conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class T>
struct numeric_limits {
    static CT_INLINE T infinity() {
        unsigned bits = 0x7f800000;
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
};

#define CT_UNARY(name) CT_INLINE double name(double a) { return ::name(a); } \
    CT_INLINE float name(float a) { return ::name##f(a); }
#define CT_BINARY(name) CT_INLINE double name(double a, double b) { return ::name(a, b); } \
    CT_INLINE float name(float a, float b) { return ::name##f(a, b); }
CT_UNARY(floor) CT_UNARY(ceil) CT_UNARY(trunc) CT_UNARY(rint)
CT_UNARY(sqrt) CT_UNARY(exp) CT_UNARY(tanh) CT_UNARY(lgamma)
CT_BINARY(copysign) CT_BINARY(fmod) CT_BINARY(hypot)
CT_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }
CT_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
CT_INLINE double abs(double a) { return ::fabs(a); }
CT_INLINE float abs(float a) { return ::fabsf(a); }
CT_INLINE int abs(int a) { return a < 0 ? 0u - a : a; }
CT_INLINE long abs(long a) { return a < 0 ? 0ul - a : a; }

// Only complex<double> is used. Signed zeros choose the side of a branch cut, by Kahan's formulas.
template <class T>
struct complex {
    T x, y;
    complex(T re, T im) : x(re), y(im) {}
    T real() const { return x; }
    T imag() const { return y; }
};
using Z = complex<double>;

inline Z operator+(Z a, double b) { return {a.x + b, a.y}; }
inline Z operator-(Z a, double b) { return {a.x - b, a.y}; }
inline Z operator-(double a, Z b) { return {a - b.x, -b.y}; }
inline Z operator*(Z a, double b) { return {a.x * b, a.y * b}; }
inline Z operator*(double a, Z b) { return b * a; }
inline Z operator/(Z a, double b) { return {a.x / b, a.y / b}; }
inline Z operator*(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
inline Z conj(Z z) { return {z.x, -z.y}; }
inline Z operator/(Z a, Z b) { return a * conj(b) / (b.x * b.x + b.y * b.y); }
inline double abs(Z z) { return ::hypot(z.x, z.y); }
inline Z multiply_by_i(Z z) { return {-z.y, z.x}; }
inline Z divide_by_i(Z z) { return {z.y, -z.x}; }
// A zero `factor` gives zero even if `magnitude` is infinite.
inline double scale_preserving_zero(double magnitude, double factor) {
    return factor == 0 ? factor : magnitude * factor;
}

inline __noinline__ Z exp(Z z) { return {::exp(z.x) * ::cos(z.y), scale_preserving_zero(::exp(z.x), ::sin(z.y))}; }
inline __noinline__ Z log(Z z) { return {::log(abs(z)), ::atan2(z.y, z.x)}; }
inline __noinline__ Z sinh(Z z) { return {::sinh(z.x) * ::cos(z.y), scale_preserving_zero(::cosh(z.x), ::sin(z.y))}; }
inline __noinline__ Z cosh(Z z) { return {::cosh(z.x) * ::cos(z.y), scale_preserving_zero(::sinh(z.x), ::sin(z.y))}; }

inline __noinline__ Z sqrt(Z z) {
    if (abs(z.y) == INFINITY) return {INFINITY, z.y};
    double larger = ::sqrt(abs(z.x) / 2 + abs(z / 2.0)), smaller = larger == 0 ? 0 : abs(z.y) / (2 * larger);
    return z.x >= 0 ? Z(larger, ::copysign(smaller, z.y)) : Z(smaller, ::copysign(larger, z.y));
}

inline __noinline__ Z tanh(Z z) {
    if (abs(z.x) > 22) return {::copysign(1.0, z.x), 2 * ::sin(2 * z.y) * ::exp(-2 * abs(z.x))};
    double t = ::tan(z.y), s = ::sinh(z.x), secant_squared = 1 + t * t;
    return Z(secant_squared * ::cosh(z.x) * s, t) / (1 + secant_squared * s * s);
}

inline __noinline__ Z asin(Z z) {
    Z root_minus = sqrt(1.0 - z), root_plus = sqrt(z + 1.0);
    return {::atan2(z.x, (root_minus * root_plus).x), ::asinh((conj(root_minus) * root_plus).y)};
}

inline __noinline__ Z acos(Z z) {
    Z root_minus = sqrt(1.0 - z), root_plus = sqrt(z + 1.0);
    return {2 * ::atan2(root_minus.x, root_plus.x), ::asinh((conj(root_plus) * root_minus).y)};
}

inline __noinline__ Z acosh(Z z) {
    Z root_minus = sqrt(z - 1.0), root_plus = sqrt(z + 1.0);
    return {::asinh((conj(root_minus) * root_plus).x), 2 * ::atan2(root_minus.y, root_plus.x)};
}

inline __noinline__ Z atanh(Z z) {
    double x = abs(z.x), real = ::log1p(4 * x / ((1 - x) * (1 - x) + z.y * z.y)) / 4;
    return {::copysign(real, z.x), ::atan2(2 * z.y, (1 - x) * (1 + x) - z.y * z.y) / 2};
}

inline Z sin(Z z) { return divide_by_i(sinh(multiply_by_i(z))); }
inline Z cos(Z z) { return cosh(multiply_by_i(z)); }
inline Z tan(Z z) { return divide_by_i(tanh(multiply_by_i(z))); }
inline Z asinh(Z z) { return divide_by_i(asin(multiply_by_i(z))); }
inline Z atan(Z z) { return divide_by_i(atanh(multiply_by_i(z))); }
inline Z pow(Z a, Z b) { return abs(a) == 0 && b.x > 0 ? Z(0, 0) : exp(b * log(a)); }

}  // namespace std
