// Dropout. Each thread processes the 8 elements of one byte of the mask.
#include "philox.cuh"

struct DropoutArgs {
    void* out;
    const void* input;
    unsigned char* mask;
    Index count;
    double scale;
    PhiloxState philox;
    unsigned keep_threshold;  // an element is kept if the high 24 bits of its random word are less than this
};

#ifdef __CUDACC_RTC__
template <class GetMaskByte>
CT_INLINE void multiply_by_mask(const DropoutArgs& args, GetMaskByte get_mask_byte) {
    const T scale = args.scale;
    const bool is_aligned = (reinterpret_cast<uint64_t>(args.out) | reinterpret_cast<uint64_t>(args.input)) % 16 == 0;
    CT_KERNEL_LOOP(i, ceil_div(args.count, 8)) {
        const Element* input = static_cast<const Element*>(args.input) + 8 * i;
        Element* out = static_cast<Element*>(args.out) + 8 * i;
        const int length = min_index(8, args.count - 8 * i);
        if (is_aligned && length == 8) {
            Vector<T, 8> values = load_vector<T, 8>(input);
            const unsigned bits = get_mask_byte(i);
#pragma unroll
            for (int j = 0; j < 8; j++) values[j] *= bits >> j & 1 ? scale : T(0);
            store_vector(out, values);
        } else {
            const unsigned bits = get_mask_byte(i);
#pragma unroll 1
            for (int j = 0; j < length; j++) out[j] = cast<Element>(cast<T>(input[j]) * (bits >> j & 1 ? scale : T(0)));
        }
    }
}

CT_INLINE void apply_dropout_mask(const DropoutArgs& args) {
    multiply_by_mask(args, [&](Index i) { return args.mask[i]; });
}

CT_INLINE void sample_dropout_mask(const DropoutArgs& args) {
    const PhiloxKey key = load_philox_key(args.philox);
    multiply_by_mask(args, [&](Index i) {
        unsigned bits = 0;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const PhiloxOutput random = run_philox(key.seed, 2 * i + half, key.call_index);
#pragma unroll
            for (int j = 0; j < 4; j++) bits |= unsigned(random.words[j] >> 8 < args.keep_threshold) << (4 * half + j);
        }
        args.mask[i] = bits;
        return bits;
    });
}
#endif
