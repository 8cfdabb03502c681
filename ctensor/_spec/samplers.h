// Rejection samplers for both devices. They consume random numbers in the same order as PyTorch's CPU samplers, and
// terminate for any parameters. NVRTC reads this file too, after special_math.h.
//
// A Source has `double draw_uniform()`, which is in [0, 1), and the fields `cached_normal` and `has_cached_normal`.
#pragma once

#ifndef __CUDACC_RTC__
#include "special_math.h"
#endif

namespace ct::samplers {

// The Box-Muller transform.
template <class Source>
CT_INLINE double sample_normal(Source& source) {
    source.has_cached_normal = !source.has_cached_normal;
    if (!source.has_cached_normal) return source.cached_normal;
    const double angle = 2 * M_PI * source.draw_uniform();
    const double radius = sqrt(-2 * log(1 - source.draw_uniform()));
    source.cached_normal = radius * sin(angle);
    return radius * cos(angle);
}

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
template <class Source>
CT_INLINE double sample_gamma(Source& source, double concentration) {
    if (concentration == 0) return 0;
    // Gamma(a) has the distribution of Gamma(a + 1) * U ** (1 / a).
    const double factor = concentration < 1 ? pow(1 - source.draw_uniform(), 1 / concentration) : 1.0;
    const double mode = concentration + (concentration < 1) - double(1.0f / 3), spread = 1 / sqrt(9 * mode);
    while (true) {
        const double normal = sample_normal(source), root = 1 + spread * normal;
        if (root <= 0) continue;
        const double uniform = 1 - source.draw_uniform(), square = normal * normal, cube = root * root * root;
        if (uniform < 1 - 0.0331 * square * square || log(uniform) < square / 2 + mode * (1 - cube + log(cube))) {
            return factor * mode * cube;
        }
    }
}

// For large rates, Hormann, "The transformed rejection method for generating Poisson random variables" (1993).
template <class Source>
CT_INLINE double sample_poisson(Source& source, double rate) {
    if (!(rate > 0) || is_infinite(rate)) return rate + 0.0;
    if (rate < 10) {  // count the arrivals of a Poisson process
        const double threshold = exp(-rate);
        int count = 0;
        for (double product = source.draw_uniform(); product > threshold; product *= source.draw_uniform()) count++;
        return count;
    }
    const double b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059, squeeze = 0.9277 - 3.6224 / (b - 2);
    while (true) {
        const double u = source.draw_uniform() - 0.5, v = source.draw_uniform(), margin = 0.5 - abs(u);
        const double k = floor((2 * a / margin + b) * u + rate + 0.43);
        if (margin >= 0.07 && v <= squeeze) return k;
        if (k < 0 || (margin < 0.013 && v > margin)) continue;
        const double envelope = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
        if (v * envelope <= special::compute_gamma_factor(k + 1, rate) / rate) return k;
    }
}

// For large means, Hormann, "The generation of binomial random variates" (1993). `p` is in (0, 0.5]. The mean and the
// standard deviation are rounded to T, as in PyTorch, because they shift the samples.
template <class Source, class T>
CT_INLINE double sample_rare_successes(Source& source, T count, T p) {
    const double n = count;
    if (count * p < 10) {  // count the geometric waiting times that fit in n trials
        const double log_failure = log1p(-p);
        double trial_count = 0;
        int success_count = 0;
        while ((trial_count += ceil(log(source.draw_uniform()) / log_failure)) <= n) success_count++;
        return success_count;
    }
    const double deviation = sqrt(count * p * (1 - p)), center = double(count * p) + 0.5;
    const double b = 1.15 + 2.53 * deviation, a = 0.0248 * b + 0.01 * p - 0.0873, squeeze = 0.92 - 4.2 / b;
    while (true) {
        const double u = source.draw_uniform() - 0.5, v = source.draw_uniform(), margin = 0.5 - abs(u);
        const double k = floor((2 * a / margin + b) * u + center);
        if (k < 0 || k > n) continue;
        if (margin >= 0.07 && v <= squeeze) return k;
        const double mode = floor((n + 1) * p), step = k - mode;
        const double log_probability_ratio = step * log(p * (n - k + 1) / ((1.0 - p) * (k + 1)))
            - (mode + 0.5) * log1p(step / (mode + 1)) - (n - mode + 0.5) * log1p(-step / (n - mode + 1))
            + special::compute_stirling_error(mode + 1) + special::compute_stirling_error(n - mode + 1)
            - special::compute_stirling_error(k + 1) - special::compute_stirling_error(n - k + 1);
        const double envelope = (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b);
        if (log(v * envelope) <= log_probability_ratio) return k;
    }
}

template <class Source, class T>
CT_INLINE double sample_binomial(Source& source, T count, T p) {
    if (count <= 0 || p <= 0) return 0;
    if (p >= 1) return count;
    if (!(count * p < INFINITY)) return count * p;
    const double rare_count = sample_rare_successes(source, count, p > T(0.5) ? 1 - p : p);
    return p > T(0.5) ? count - rare_count : rare_count;
}

}  // namespace ct::samplers
