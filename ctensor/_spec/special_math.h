// Special functions for the specs of pointwise_special.py. NVRTC reads this file too, after scalar_math.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "scalar_math.h"
#endif

namespace ct::special {

constexpr double SQRT_HALF = 0.707106781186547524, EULER_GAMMA = 0.577215664901532861;

// ---- Functions of one variable. They evaluate every branch and then select, so that loops over them vectorize.
// tools/fit_special_functions.py prints the coefficients of the rational approximations.

template <class T> CT_INLINE T choose(bool condition, T a, T b) { return condition ? a : b; }

template <class T, class... Coefficients>
CT_INLINE T evaluate_polynomial(T x, double constant, Coefficients... coefficients) {
    if constexpr (sizeof...(coefficients) == 0) return T(constant);
    else return multiply_add(evaluate_polynomial(x, coefficients...), x, T(constant));
}

// Coefficient k of the Bessel function I's power series in x * x, or of its asymptotic series in 1 / x.
constexpr double get_bessel_coefficient(int order, bool is_asymptotic, int k) {
    double coefficient = 1;
    for (int j = 1; j <= k; j++) {
        coefficient *= is_asymptotic ? ((2 * j - 1) * (2 * j - 1) - 4 * order) / (8.0 * j) : 0.25 / (j * (j + order));
    }
    return coefficient;
}

template <int order, bool is_asymptotic, int degree, int k = 0, class T>
CT_INLINE T sum_bessel_series(T x) {
    constexpr T coefficient = get_bessel_coefficient(order, is_asymptotic, k);
    if constexpr (k == degree) return coefficient;
    else return multiply_add(sum_bessel_series<order, is_asymptotic, degree, k + 1>(x), x, coefficient);
}

// The modified Bessel function of the first kind, of order 0 or 1. If `is_scaled`, it is divided by exp(abs(a)).
template <int order, bool is_scaled, class T>
CT_INLINE T bessel_i(T a) {
    constexpr bool is_float = sizeof(T) == 4;
    const T x = abs(a), reciprocal = T(1) / x;
    const bool is_small = x < T(is_float ? 9 : 20);
    const T series = sum_bessel_series<order, false, is_float ? 15 : 34>(x * x) * (order ? T(0.5) * x : T(1));
    const T asymptotic = sum_bessel_series<order, true, is_float ? 10 : 22>(reciprocal) * T(0.398942280401432678);
    T result = asymptotic / sqrt(x);
    if constexpr (is_scaled) {
        const T decay = exp(-min_propagate_nan(x, T(20)));
        result = choose(is_small, series, result) * choose(is_small, decay, max_propagate_nan(decay, T(1)));
    } else {
        const T growth = exp(T(0.5) * x);  // exp(x) overflows before the result does
        result = choose(is_small, series, result) * choose(is_small, min_propagate_nan(growth, T(1)), growth);
        result = choose(is_infinite(x), x, result * choose(is_small, T(1), growth));
    }
    return order ? std::copysign(result, a) : result;
}

// exp(x * x) * erfc(x), for x >= 0.
template <class T>
CT_INLINE T erfcx_nonnegative(T x) {
    const T z = min_propagate_nan(x, T(sizeof(T) == 4 ? 2e7 : 1e17));
    T numerator, denominator;
    if constexpr (sizeof(T) == 4) {
        numerator = evaluate_polynomial(z, 1.0, 2.4956236, 2.4504957, 1.3309739, 0.412838, 0.06277221);
        denominator = evaluate_polynomial(z, 1.0, 2.6240017, 2.9157689, 1.7942095, 0.6204761, 0.11126084);
    } else {
        numerator = evaluate_polynomial(z, 1.0, 3.4569951454657164, 5.437609252435568, 5.296238980180835,
            3.581831902064168, 1.773748552613724, 0.6585546132804974, 0.18403712186744375, 0.038133714877368684,
            0.005620470652409522, 0.0005360799030914199, 2.5525023191769906e-05);
        denominator = evaluate_polynomial(z, 1.0, 3.585374312561228, 6.026275787503396, 6.282427392502879,
            4.525999216881324, 2.3736540152047487, 0.9284076274262381, 0.27217006944825756, 0.05898562737645009,
            0.009079710851613144, 0.0009049349629767382, 4.524192565070518e-05);
    }
    return numerator / denominator / (T(1) + x);
}

// exp(factor * x * x), where factor is a power of two. It corrects the rounding of the square, which exp amplifies.
template <class T>
CT_INLINE T exp_square(T x, T factor) {
    const T bounded = min_propagate_nan(abs(x), T(40)), square = bounded * bounded;
    return exp(factor * square) * multiply_add(factor, multiply_add(bounded, bounded, -square), T(1));
}

template <class T>
CT_INLINE T erfcx(T a) {
    const T tail = erfcx_nonnegative(abs(a)), growth = exp_square(min_propagate_nan(a, T(0)), T(1));
    return multiply_add(choose(a < 0, T(2), T(0)), growth, choose(a < 0, -tail, tail));
}

template <class T>
CT_INLINE T log_ndtr(T a) {
    const T scaled_tail = T(0.5) * erfcx_nonnegative(abs(a) * T(SQRT_HALF));
    const T tail = scaled_tail * exp_square(max_propagate_nan(a, T(0)), T(-0.5));  // still scaled if a < 0
    const T argument = choose(a < 0, tail, T(1) - tail);
    // For a >= 0, the correction turns log(1 - tail) into log1p(-tail).
    return log(argument) - choose(a < 0, T(0.5) * a * a, (argument - T(1) + tail) / argument);
}

// erfinv(y), given also complement = 1 - y * y, which the caller computes without cancellation.
template <class T>
CT_INLINE T erfinv(T y, T complement) {
    const T w = -log(complement), z = sqrt(w) - T(4);
    T numerator, denominator, tail_numerator, tail_denominator;
    if constexpr (sizeof(T) == 4) {
        numerator = evaluate_polynomial(w, 0.88622695, 0.28730822, 0.053619515, 0.0066884174, 0.00051307195,
            1.572631e-05, -5.9158026e-07);
        denominator = evaluate_polynomial(w, 1.0, 0.06239322, 0.031136557, 0.0012174122, 0.00016322582, -2.3470736e-06,
            -3.502502e-08);
        tail_numerator = evaluate_polynomial(z, 3.839784, 2.5852273, 0.5697146, 0.040195808);
        tail_denominator = evaluate_polynomial(z, 1.0, 0.41037044, 0.040156048, 7.662801e-07);
    } else {
        numerator = evaluate_polynomial(w, 0.886226925452758, 0.3427290281657075, 0.11369229017768058,
            0.026161162081399757, 0.0048663718180314685, 0.000737832038083577, 9.164291137082795e-05,
            9.384589403263357e-06, 7.862874120142428e-07, 5.3021447553644315e-08, 2.8198668709648475e-09,
            1.1481410715618784e-10, 3.277729786985389e-12, 2.3565817552345386e-14);
        denominator = evaluate_polynomial(w, 1.0, 0.12492890754192609, 0.0825496632333342, 0.00891506088842832,
            0.0025550189058951623, 0.00023043349607101057, 3.6350512434368405e-05, 2.6061062451172323e-06,
            2.353221484604475e-07, 1.2482818581843918e-08, 6.17662473060309e-10, 2.136413296952131e-11,
            3.6355611308727485e-13, 6.699552789215217e-16);
        tail_numerator = evaluate_polynomial(z, 3.839783797411554, 11.695274041332716, 18.592357783067495,
            19.75923795145284, 15.235065370628762, 8.713400968830555, 3.336427919759171, 0.7873004553345854,
            0.10786107481034628, 0.007902175288158658, 0.00026581277268460216, 2.911036650093141e-06);
        tail_denominator = evaluate_polynomial(z, 1.0, 2.782912099189178, 4.1100665506056115, 4.064686260799872,
            2.8982650892632655, 1.5066726749121147, 0.47249690917115755, 0.08073267716592687, 0.006892964533982034,
            0.00025417862120060986, 2.9110020846297467e-06, 9.28209152738459e-14);
    }
    const T ratio = choose(w < 16, numerator, tail_numerator) / choose(w < 16, denominator, tail_denominator);
    return y * choose(complement == 0, T(INFINITY), ratio);
}

// ---- Incomplete gamma and beta functions. Each uses a series or a continued fraction, or, for parameters so large
// that those converge slowly, Gauss-Legendre quadrature of the density.

constexpr double QUADRATURE_THRESHOLD = 50;
constexpr int MAX_TERM_COUNT = 500;
template <class T> constexpr double TOLERANCE = sizeof(T) == 4 ? 1e-8 : 1e-16;

// A value and its derivative, for forward-mode differentiation.
struct Dual {
    double value, derivative;
    CT_INLINE Dual(double value, double derivative = 0) : value(value), derivative(derivative) {}
};

CT_INLINE Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.derivative + b.derivative}; }
CT_INLINE Dual operator+(Dual a, double b) { return {a.value + b, a.derivative}; }
CT_INLINE Dual operator-(Dual a) { return {-a.value, -a.derivative}; }
CT_INLINE Dual operator*(Dual a, double b) { return {a.value * b, a.derivative * b}; }
CT_INLINE Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, multiply_add(a.derivative, b.value, a.value * b.derivative)};
}
CT_INLINE double invert(double a) { return 1 / a; }
CT_INLINE Dual invert(Dual a) {
    const double inverse = 1 / a.value;
    return {inverse, -a.derivative * inverse * inverse};
}
CT_INLINE double get_value(double a) { return a; }
CT_INLINE double get_value(Dual a) { return a.value; }
CT_INLINE double get_magnitude(double a) { return abs(a); }
CT_INLINE double get_magnitude(Dual a) { return abs(a.value) + abs(a.derivative); }

// Call `add_term(n)` for n from 1 while `needs_term()`, and return 0. A nonzero `fixed_count` instead adds that many
// terms without a branch, so that an enclosing loop vectorizes, and returns NaN if they were too few.
template <int fixed_count, class NeedsTerm, class AddTerm>
CT_INLINE double add_terms(NeedsTerm needs_term, AddTerm add_term) {
    if constexpr (fixed_count == 0) {
        for (int n = 1; n < MAX_TERM_COUNT && needs_term(); n++) add_term(n);
        return 0;
    } else {
#pragma GCC unroll 32
        for (int n = 1; n <= fixed_count; n++) add_term(n);
        return choose<double>(needs_term(), INFINITY - INFINITY, 0);
    }
}

// 1 / (b0 + a1 / (b1 + a2 / (b2 + ...))) by Steed's method. `advance(n, a, b)` sets the coefficients of index n.
template <int fixed_count, class V, class Advance>
CT_INLINE V evaluate_continued_fraction(V b, double tolerance, Advance advance) {
    V a = 0, ratio = invert(b), term = ratio, sum = term;
    const auto needs_term = [&] { return get_magnitude(term) > tolerance * get_magnitude(sum); };
    const double error = add_terms<fixed_count>(needs_term, [&](double n) {
        advance(n, a, b);
        const V product = a * ratio;
        ratio = invert(b + product);
        term = -(term * product) * ratio;
        sum = sum + term;
    });
    return sum + error;
}

// The integral of weight(s) * exp(exponent(s)) between 0 and the infinity that has the sign of -slope. `exponent` is
// concave, and is 0 at 0, where its first two derivatives are `slope` and -`curvature`. The result has that sign too.
template <class T, class Exponent, class Weight>
CT_INLINE double integrate_tail(double slope, double curvature, Exponent exponent, Weight weight) {
    constexpr int node_count = sizeof(T) == 4 ? 12 : 24, half_count = node_count / 2;
    const double short_nodes[] = {0.1252334085, 0.3678314990, 0.5873179543, 0.7699026742, 0.9041172564, 0.9815606342};
    const double short_weights[] = {0.2491470458, 0.2334925365, 0.2031674267, 0.1600783285, 0.1069393260, 0.0471753364};
    const double long_nodes[] = {
        0.06405689286260563, 0.1911188674736163, 0.3150426796961634, 0.4337935076260451, 0.5454214713888396,
        0.6480936519369755, 0.7401241915785544, 0.820001985973903, 0.8864155270044011, 0.9382745520027328,
        0.9747285559713095, 0.9951872199970213};
    const double long_weights[] = {
        0.12793819534675216, 0.1258374563468283, 0.12167047292780339, 0.1155056680537256, 0.10744427011596563,
        0.09761865210411388, 0.08619016153195327, 0.0733464814110803, 0.05929858491543678, 0.04427743881741981,
        0.028531388628933663, 0.0123412297999872};
    const double* nodes = sizeof(T) == 4 ? short_nodes : long_nodes;
    const double* weights = sizeof(T) == 4 ? short_weights : long_weights;
    const double cutoff = sizeof(T) == 4 ? 17 : 38;  // exp(-cutoff) is negligible
    double end = std::copysign(2 * cutoff, -slope) / (abs(slope) + sqrt(slope * slope + 2 * cutoff * curvature));
    end *= max_propagate_nan(-cutoff / exponent(end), 1.0);
    double terms[node_count], sum = 0;
    for (int k = 0; k < half_count; k++) terms[k] = 1 - nodes[k], terms[half_count + k] = 1 + nodes[k];
#pragma GCC unroll 1  // a loop that is unrolled first does not vectorize
    for (int k = 0; k < node_count; k++) terms[k] = weight(0.5 * end * terms[k]) * exp(exponent(0.5 * end * terms[k]));
    for (int k = 0; k < half_count; k++) sum += weights[k] * (terms[k] + terms[half_count + k]);
    return 0.5 * end * sum;
}

// lgamma(x + 1) minus Stirling's approximation of it.
inline double compute_stirling_error(double x) {
    if (x < 10) return log_gamma(x + 1) - (x + 0.5) * log(x) + x - 0.918938533204672742;
    const double inverse = 1 / x;
    return inverse * evaluate_polynomial(
        inverse * inverse, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156);
}

// x ** a * exp(-x) / gamma(a).
inline double compute_gamma_factor(double a, double x) {
    double shifted = a, product = 1, exponent;  // gamma(a) = gamma(shifted) / product
    if (a < 10) {
        for (int k = 0; k < 10; k++) product *= a + k;
        shifted += 10, exponent = a * log(x) - shifted * log(shifted) + (shifted - x);
    } else {
        exponent = a * (x > 0.5 * a ? log1p((x - a) / a) : log(x / a)) - (x - a);
    }
    return product * sqrt(shifted * (0.5 / M_PI)) * exp(exponent - compute_stirling_error(shifted));
}

// a * P(a, x) / compute_gamma_factor(a, x), where P is the regularized lower incomplete gamma function.
template <int fixed_count = 0, class V>
CT_INLINE V sum_lower_gamma_series(V a, double x, double tolerance) {
    // The sum is a quotient, so that the loop does not divide. `scale` keeps both of its parts in range, and the lower
    // bound keeps `power` from becoming subnormal, which is slow.
    const double scale = 1 / (get_value(a) + 1), scaled_x = max_propagate_nan(x * scale, fixed_count ? 1e-10 : 0.0);
    V factor = (a + 1) * scale, numerator = 1, denominator = 1;
    double power = 1;
    const auto needs_term = [&] { return power > tolerance * get_value(denominator); };
    const double error = add_terms<fixed_count>(needs_term, [&](int) {
        power *= scaled_x;
        numerator = numerator * factor + power, denominator = denominator * factor;
        factor = factor + scale;
    });
    return numerator * invert(denominator) + error;
}

// (1 - P(a, x)) / compute_gamma_factor(a, x), by Legendre's continued fraction.
template <class V>
CT_INLINE V evaluate_upper_gamma_fraction(V a, double x, double tolerance) {
    return evaluate_continued_fraction<0, V>(-a + (x + 1), tolerance, [&](double n, V& numerator, V& denominator) {
        numerator = (a + -n) * n, denominator = denominator + 2;
    });
}

// The mass beyond x, on the side away from a, over compute_gamma_factor(a, x). The variable is s = log(t / x).
template <class T>
CT_INLINE double integrate_gamma_tail(double a, double x) {
    const auto exponent = [=](double s) {
        const double small = choose(abs(s) < 1e-4, s, 0.0), large = s - small;  // exp(s) - 1 - s cancels for small s
        const double series = small * small * evaluate_polynomial(small, 1. / 2, 1. / 6, 1. / 24, 1. / 120);
        return (a - x) * s - x * (expm1(large) - large + series);
    };
    return integrate_tail<T>(a - x, x, exponent, [](double) { return 1.0; });
}

// 1 - P(a, x) for a < 1 and small x, where P may be close to 1.
inline double sum_upper_gamma_series(double a, double x) {
    double term = 1, sum = 0;
    for (int n = 1; abs(term) > 1e-17; n++) term *= -x / n, sum += term / (a + n);
    // a + 1 would lose the digits of a tiny a. The coefficients are (-1) ** k * zeta(k) / k.
    const double log_factorial = a > 1e-3 ? log_gamma(a + 1) : a * evaluate_polynomial(
        a, -EULER_GAMMA, 0.822467033424113218, -0.400685634386531428, 0.270580808427784548, -0.207385551028673985);
    const double exponent = a * log(x) - log_factorial;
    return -expm1(exponent) - a * exp(exponent) * sum;
}

// P(a, x), or 1 - P(a, x) if `is_upper`.
template <class T>
inline T compute_incomplete_gamma(double a, double x, bool is_upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || is_infinite(a)))) return INFINITY - INFINITY;
    if (a == 0 || is_infinite(x)) return !is_upper;
    if (x == 0 || is_infinite(a)) return is_upper;
    if (is_upper && a < 1 && x < 2) return sum_upper_gamma_series(a, x);
    double tail;  // negative for the lower tail
    if (a >= QUADRATURE_THRESHOLD && abs(x - a) < 0.5 * a) tail = integrate_gamma_tail<T>(a, x);
    else if (x < a + 1 || (!is_upper && x < a + 8)) tail = -sum_lower_gamma_series(a, x, TOLERANCE<T>) / a;
    else tail = evaluate_upper_gamma_fraction(a, x, TOLERANCE<T>);
    const double probability = min_propagate_nan(abs(tail) * compute_gamma_factor(a, x), 1.0);
    return (tail > 0) == is_upper ? probability : 1 - probability;
}

// digamma(a) - log(a + DIGAMMA_SHIFT<T>), for a > 0. The caller merges that logarithm with its others.
template <class T> constexpr int DIGAMMA_SHIFT = sizeof(T) == 4 ? 5 : 10;
template <class T>
CT_INLINE double compute_digamma_remainder(double a) {
    const double inverse = 1 / (a + DIGAMMA_SHIFT<T>), square = inverse * inverse;
    const Dual first_factor(min_propagate_nan(a, 1e20), 1);
    Dual product = first_factor;
    for (int k = 1; k < DIGAMMA_SHIFT<T>; k++) product = product * (first_factor + k);
    const double series = sizeof(T) == 4 ? evaluate_polynomial(square, 1. / 12, -1. / 120, 1. / 252, -1. / 240)
        : evaluate_polynomial(square, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
    return -multiply_add(square, series, 0.5 * inverse) - product.derivative / product.value;
}

// log(x * factor). The product of a float64 x may underflow.
template <class T>
CT_INLINE double compute_log_product(double x, double factor) {
    return sizeof(T) == 4 ? log(x * factor) : log(x) + log(factor);
}

// The asymptotic expansion, for large a, of the function below divided by x / a. Here u = log(x / a).
CT_INLINE double expand_gamma_sample_derivative(double inverse_a, double u) {
    return evaluate_polynomial(
        inverse_a,
        evaluate_polynomial(u, 1, -0.5, 0.0833333333333333, 0, -0.00138888888888889, 0, 3.30687830687831e-05, 0,
            -8.26719576719577e-07, 0, 2.08767569878681e-08, 0, -5.28419013868749e-10),
        evaluate_polynomial(u, 0.166666666666667, -0.0833333333333333, 0.00833333333333333, 0.00277777777777778,
            -0.000496031746031746, -9.92063492063492e-05, 2.31481481481481e-05, 3.30687830687831e-06,
            -9.39454064454064e-07, -1.0438378493934e-07, 3.48756549153375e-08, 3.1705140832125e-09),
        evaluate_polynomial(u, 0.0166666666666667, 0, -0.00476190476190476, 0.00119047619047619, 0.000198412698412698,
            -9.92063492063492e-05, -4.20875420875421e-06, 5.71188071188071e-06, -8.01116872545444e-08,
            -2.73233160137922e-07),
        evaluate_polynomial(u, -0.00952380952380952, 0.00833333333333333, -0.00178571428571429, -0.000595238095238095,
            0.000302128427128427, 6.31313131313131e-06, -2.41540866540867e-05, 2.0003145003145e-06,
            1.38564312671456e-06),
        evaluate_polynomial(u, -0.00357142857142857, 0, 0.0018037518037518, -0.000721500721500722,
            -5.5037555037555e-05, 9.15750915750916e-05, -9.78959312292646e-06),
        evaluate_polynomial(u, 0.00360750360750361, -0.00396825396825397, 0.00116272616272616, 0.000387575387575388,
            -0.000311031561031561, 2.52062752062752e-05),
        evaluate_polynomial(u, 0.00232545232545233, 0, -0.00163170163170163, 0.000844988344988345),
        evaluate_polynomial(u, -0.00326340326340326, 0.00416666666666667, -0.00149029891676951));
}

template <class T>
CT_INLINE bool can_expand_gamma_sample_derivative(double a, double ratio) {
    constexpr double max_ratio = sizeof(T) == 4 ? 2.7 : 1.65;
    return (a >= (sizeof(T) == 4 ? 4 : 50)) & (ratio < max_ratio) & (ratio * max_ratio > 1);
}

// log(x) - digamma(a + 1).
template <class T>
CT_INLINE double compute_gamma_score(double a, double x) {
    return compute_log_product<T>(x, 1 / (a + 1 + DIGAMMA_SHIFT<T>)) - compute_digamma_remainder<T>(a + 1);
}

// The derivative of a Gamma(a, 1) sample x with respect to a, at a constant quantile: -(dP/da) / (dP/dx).
template <class T>
inline T compute_gamma_sample_derivative(double a, double x) {
    if (!(a > 0 && x > 0)) return 0;
    const double inverse_a = 1 / a, ratio = x * inverse_a;
    if (can_expand_gamma_sample_derivative<T>(a, ratio)) {
        return ratio * expand_gamma_sample_derivative(inverse_a, log(ratio));
    }
    const double score = compute_gamma_score<T>(a, x);
    if (x < a + 4) {
        const Dual sum = sum_lower_gamma_series(Dual(a, 1), x, TOLERANCE<T>);
        return -ratio * (sum.value * score + sum.derivative);
    }
    const Dual fraction = evaluate_upper_gamma_fraction(Dual(a, 1), x, TOLERANCE<T>);
    return x * (fraction.value * (score + inverse_a) + fraction.derivative);
}

// The same in float32, without a branch. It is NaN for the rare arguments that need the function above.
CT_INLINE float try_gamma_sample_derivative(double a, double x) {
    const double inverse_a = 1 / a, ratio = x * inverse_a;
    const Dual sum = sum_lower_gamma_series<28>(Dual(a, 1), x, TOLERANCE<float>);
    const double series = -(sum.value * compute_gamma_score<float>(a, x) + sum.derivative);
    const double expansion = expand_gamma_sample_derivative(inverse_a, log(ratio));
    const double factor = choose(can_expand_gamma_sample_derivative<float>(a, ratio), expansion, series);
    return choose<double>((a > 0) & (x > 0), ratio, INFINITY - INFINITY) * factor;
}

// a * I(x; a, b) * beta(a, b) / (x ** a * (1 - x) ** b), where I is the regularized incomplete beta function. This is
// the even part of the continued fraction 1 / (1 + d1 / (1 + d2 / ...)), and converges fast for x up to the mean.
template <int fixed_count>
CT_INLINE Dual evaluate_beta_fraction(Dual a, Dual b, double x, double tolerance) {
    Dual odd_inverse = invert(a + 1), odd = (a + b) * odd_inverse * -x;
    const auto advance = [&](double m, Dual& numerator, Dual& denominator) {
        const Dual even_factor = invert(a + 2 * m) * x, even = (b + -m) * m * odd_inverse * even_factor;
        numerator = -odd * even;
        odd_inverse = invert(a + (2 * m + 1));
        odd = -(a + m) * (a + b + m) * odd_inverse * even_factor;
        denominator = even + odd + 1;
    };
    return evaluate_continued_fraction<fixed_count>(odd + 1, tolerance, advance);
}

// log(x) + digamma(total) - digamma(a + 1).
template <class T>
CT_INLINE double compute_beta_score(double x, double a, double total) {
    return compute_log_product<T>(x, (total + DIGAMMA_SHIFT<T>) / (a + 1 + DIGAMMA_SHIFT<T>))
        + (compute_digamma_remainder<T>(total) - compute_digamma_remainder<T>(a + 1));
}

// The function below, from the continued fraction for the tail that x is in.
template <class T, int fixed_count>
CT_INLINE double differentiate_beta_fraction(double x, double a, double total) {
    const bool is_lower = x * (total + 2) < a + 1;
    const double b = total - a, lower_weight = choose(is_lower, 1.0, 0.0), upper_weight = 1 - lower_weight;
    const Dual first(choose(is_lower, a, b), lower_weight), second(choose(is_lower, b, a), upper_weight);
    const Dual fraction = evaluate_beta_fraction<fixed_count>(first, second, choose(is_lower, x, 1 - x), TOLERANCE<T>);
    const double score = compute_beta_score<T>(x, a, total) + upper_weight / a;
    return x / choose(is_lower, -a, b) * (fraction.value * score + fraction.derivative);
}

// The derivative of a Beta(a, total - a) sample x with respect to a at a constant quantile, divided by 1 - x.
template <class T>
inline T compute_beta_sample_derivative(double x, double a, double total) {
    if (!(a > 0 && total > a && x > 0)) return 0;
    if (a < QUADRATURE_THRESHOLD || total - a < QUADRATURE_THRESHOLD || x >= 1) {
        return differentiate_beta_fraction<T, 0>(x, a, total);
    }
    const double score = compute_beta_score<T>(x, a, total) + 1 / a;  // the variable is s = logit(t) - logit(x)
    return x * integrate_tail<T>(
        a - total * x, total * x * (1 - x), [=](double s) { return a * s - total * log1p(x * expm1(s)); },
        [=](double s) { return score + s - log1p(x * expm1(s)); });
}

// The same in float32, without a branch. It is NaN where the continued fraction converges slowly.
CT_INLINE float try_beta_sample_derivative(double x, double a, double total) {
    const double error = choose<double>((a > 0) & (total > a) & (x > 0), 0, INFINITY - INFINITY);
    return differentiate_beta_fraction<float, 14>(x, a, total) + error;
}

}  // namespace ct::special
