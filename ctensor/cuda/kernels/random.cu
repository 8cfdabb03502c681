// Fill a contiguous tensor with random values.
#include "philox.cuh"

struct RandomArgs {
    void* out;
    Index count;
    PhiloxState philox;
    double low, high;  // of uniform
    double mean, standard_deviation;
    unsigned long first, span;  // of integers. A span of 0 represents 2**64.
};

#ifdef __CUDACC_RTC__
constexpr int VALUES_PER_COUNTER = 16 / sizeof(T);

// Return a value in [0, 1).
CT_INLINE T to_unit_interval(const PhiloxOutput& bits, int j) {
    return sizeof(T) == 4 ? T((bits.words[j] >> 8) * 0x1p-24f) : T((bits.get_uint64(j % 2) >> 11) * 0x1p-53);
}

template <class Transform>
CT_INLINE void fill_random(const RandomArgs& args, Transform transform) {
    const PhiloxKey key = load_philox_key(args.philox);
    CT_KERNEL_LOOP(i, ceil_div(args.count, VALUES_PER_COUNTER)) {
        const PhiloxOutput bits = run_philox(key.seed, i, key.call_index);
        Element* out = static_cast<Element*>(args.out) + i * VALUES_PER_COUNTER;
        const int count = min_index(args.count - i * VALUES_PER_COUNTER, VALUES_PER_COUNTER);
        Vector<Element, VALUES_PER_COUNTER> values;
#pragma unroll
        for (int j = 0; j < VALUES_PER_COUNTER; j++) values[j] = transform(bits, j);
        if (count == VALUES_PER_COUNTER && reinterpret_cast<uint64_t>(out) % sizeof values == 0) {
            store_vector(out, values);
            continue;
        }
#pragma unroll
        for (int j = 0; j < VALUES_PER_COUNTER; j++) {
            if (j < count) out[j] = values[j];
        }
    }
}

CT_INLINE void uniform(const RandomArgs& args) {
    const T low = args.low, high = args.high;
    fill_random(args, [=](const PhiloxOutput& bits, int j) {
        const T value = multiply_add(to_unit_interval(bits, j), high - low, low);
        return value == high ? low : value;
    });
}

CT_INLINE void normal(const RandomArgs& args) {
    const T mean = args.mean, standard_deviation = args.standard_deviation;
    fill_random(args, [=](const PhiloxOutput& bits, int j) {
        const T radius = sqrt(T(-2) * log(T(1) - to_unit_interval(bits, j & ~1)));
        const T angle = T(2 * M_PI) * (to_unit_interval(bits, j | 1) - T(0.5));
        // In [-pi, pi], the hardware's approximations are within 2**-21 of the exact values, and far faster.
        const T factor = sizeof(T) == 4 ? (j & 1 ? __sinf(angle) : __cosf(angle)) : j & 1 ? sin(angle) : cos(angle);
        return multiply_add(-radius * factor, standard_deviation, mean);
    });
}

// One thread runs this.
CT_INLINE void store_key(const RandomArgs& args) { *static_cast<PhiloxKey*>(args.out) = load_philox_key(args.philox); }

// T is float64 only for its size.
CT_INLINE void integers(const RandomArgs& args) {
    const uint64_t first = args.first, span = args.span;
    fill_random(args, [=](const PhiloxOutput& bits, int j) {
        return Index(first + (span ? bits.get_uint64(j % 2) % span : bits.get_uint64(j % 2)));
    });
}
#endif
