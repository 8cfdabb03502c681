// Gamma, Poisson and binomial samples. Each element has its own range of Philox counters.
#include "philox.cuh"

struct SamplingArgs {
    void* values;
    const void* probabilities;
    Index count;
    PhiloxState philox;
};

#ifdef __CUDACC_RTC__
constexpr int COUNTER_BITS_PER_ELEMENT = 16;

struct PhiloxSource {
    uint64_t seed, counter, call_index, cached_bits = 0;
    double cached_normal = 0;
    bool has_cached_bits = false, has_cached_normal = false;

    CT_INLINE double draw_uniform() {
        uint64_t bits = cached_bits;
        if (!has_cached_bits) {
            const PhiloxOutput output = run_philox(seed, counter++, call_index);
            bits = output.get_uint64(0), cached_bits = output.get_uint64(1);
        }
        has_cached_bits = !has_cached_bits;
        return (bits >> 11) * 0x1p-53;
    }
};

template <class Sample>
CT_INLINE void replace_with_samples(const SamplingArgs& args, Sample sample) {
    T* values = static_cast<T*>(args.values);
    const PhiloxKey key = load_philox_key(args.philox);
    CT_KERNEL_LOOP(i, args.count) {
        PhiloxSource source{key.seed, uint64_t(i) << COUNTER_BITS_PER_ELEMENT, key.call_index};
        values[i] = sample(source, values[i], i);
    }
}

CT_INLINE void fill_gamma(const SamplingArgs& args) {
    replace_with_samples(args, [](PhiloxSource& source, T value, Index) {
        return samplers::sample_gamma(source, value);
    });
}

CT_INLINE void fill_poisson(const SamplingArgs& args) {
    replace_with_samples(args, [](PhiloxSource& source, T rate, Index) {
        return samplers::sample_poisson(source, rate);
    });
}

CT_INLINE void fill_binomial(const SamplingArgs& args) {
    replace_with_samples(args, [&](PhiloxSource& source, T count, Index i) {
        return samplers::sample_binomial(source, count, static_cast<const T*>(args.probabilities)[i]);
    });
}
#endif
