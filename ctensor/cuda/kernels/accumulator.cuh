// Atomic reduction into global memory that stays fast when addresses repeat. Adjacent lanes with one address combine
// their values in registers. Then a table in shared memory collects the updates of the first address that reaches each
// of its slots, which frequent addresses tend to do, and the block applies each slot once.
#pragma once

enum Operation { ADD, MULTIPLY, MAXIMUM, MINIMUM };  // in the order of SCAN_REDUCTIONS
constexpr int ACCUMULATOR_THREADS = 512, ACCUMULATOR_BLOCKS = 2;  // the blocks that fit on a multiprocessor

// A power of two, for a table of at most 32 KiB.
constexpr int get_slot_count(int word_bytes) { return word_bytes > 8 ? 1024 : 2048; }

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

template <int OP, class V>
CT_INLINE V combine_values(V a, V b) {
    if constexpr (std::is_same_v<V, StoredBool>) {
        return {combine_values<OP>(cast<bool>(a), cast<bool>(b))};
    } else if constexpr (OP == MAXIMUM || OP == MINIMUM) {
        return OP == MAXIMUM ? max_propagate_nan(a, b) : min_propagate_nan(a, b);
    } else if constexpr (is_integer<V>) {  // unsigned, because signed overflow is undefined
        using Unsigned = std::conditional_t<sizeof(V) == 8, uint64_t, unsigned>;
        return V(OP == ADD ? Unsigned(a) + Unsigned(b) : Unsigned(a) * Unsigned(b));
    } else if constexpr (OP == ADD) {
        return a + b;
    } else {
        return a * b;
    }
}

// In a kernel that has a fence, as `report_error` has, atomicAdd compiles to an instruction that sends back its result.
template <bool IS_GLOBAL, class V>
CT_INLINE void add_atomically(V* target, V value) {
#ifdef __CUDA_ARCH__
    if constexpr (IS_GLOBAL) {
        const auto address = __cvta_generic_to_global(target);
#define CT_RED(type, fields, ...) asm volatile("red.global.add." type " [%0], " fields ";" ::"l"(address), __VA_ARGS__)
        if constexpr (sizeof(V) == 16)
            CT_RED("v4.f32", "{%1, %2, %3, %4}", "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w));
        else if constexpr (std::is_same_v<V, float>) CT_RED("f32", "%1", "f"(value));
        else if constexpr (std::is_same_v<V, double>) CT_RED("f64", "%1", "d"(value));
        else if constexpr (sizeof(V) == 4) CT_RED("u32", "%1", "r"(value));
        else CT_RED("u64", "%1", "l"(value));
    } else
#endif
        atomicAdd(target, value);
}

template <int OP, bool IS_GLOBAL, class E>
CT_INLINE void combine_atomically(E* target, E value) {
    using Word = std::conditional_t<sizeof(E) == 8, unsigned long long, unsigned>;
    if constexpr (is_complex<E>) {
        static_assert(OP == ADD);
        add_atomically<IS_GLOBAL>(&target->re, value.re), add_atomically<IS_GLOBAL>(&target->im, value.im);
    } else if constexpr (OP == ADD && std::is_floating_point_v<E>) {
        add_atomically<IS_GLOBAL>(target, value);
    } else if constexpr (OP == ADD && is_integer<E> && sizeof(E) >= 4) {
        add_atomically<IS_GLOBAL>(reinterpret_cast<Word*>(target), Word(value));
    } else {
        // Compare and swap the word that contains the element. Allocation sizes are multiples of a word.
        using Bits = std::make_unsigned_t<E>;
        const int byte_offset = reinterpret_cast<uint64_t>(target) % sizeof(Word), shift = 8 * byte_offset;
        Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(target) - byte_offset);
        Word observed = *static_cast<volatile Word*>(word), expected;
        do {
            expected = observed;
            const Bits old_bits = expected >> shift;
            const Bits changed_bits = old_bits ^ bit_cast<Bits>(combine_values<OP>(bit_cast<E>(old_bits), value));
            if (!changed_bits) return;  // the common case of a maximum or minimum
            observed = atomicCAS(word, expected, expected ^ Word(changed_bits) << shift);
        } while (observed != expected);
    }
}

// N adjacent elements, which have the alignment of a Vector if there is more than one.
template <class E, int N>
struct alignas(N > 1 ? N * sizeof(E) : alignof(E)) Elements {
    E items[N];
};

// Every thread of the block must construct it and call `flush`, and every lane of a warp must call `update`.
template <int OP, class E, int N = 1>
struct Accumulator {
    using Word = Elements<E, N>;
    using Address = unsigned long long;
    static constexpr int SLOT_BITS = get_slot_count(sizeof(Word)) == 1024 ? 10 : 11;

    int slot_count;  // in dynamic shared memory: 0, or for ADD and MULTIPLY get_slot_count(sizeof(Word))
    Address* addresses;
    Word* words;

    CT_INLINE explicit Accumulator(int slot_count) : slot_count(slot_count), addresses(get_dynamic_shared<Address>()) {
        words = reinterpret_cast<Word*>(addresses + slot_count);
        if (!slot_count) return;
        for (int slot = threadIdx.x; slot < slot_count; slot += blockDim.x) {
            addresses[slot] = 0;
#pragma unroll
            for (int j = 0; j < N; j++) words[slot].items[j] = cast<E>(OP == ADD ? -0.0f : 1.0f);
        }
        __syncthreads();
    }

    template <bool IS_GLOBAL>
    static CT_INLINE void apply(Word* target, const Word& word) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
        if constexpr (IS_GLOBAL && OP == ADD && std::is_same_v<E, float> && N == 4) {
            return add_atomically<true>(reinterpret_cast<float4*>(target), bit_cast<float4>(word));
        }
#endif
#pragma unroll
        for (int j = 0; j < N; j++) combine_atomically<OP, IS_GLOBAL>(target->items + j, word.items[j]);
    }

    // A null `target` is skipped.
    CT_INLINE void update(Word* target, Word word) {
        const Address address = reinterpret_cast<Address>(target);
        const unsigned lane = threadIdx.x % WARP_SIZE;
        const bool starts_run = __shfl_up_sync(FULL_WARP, address, 1) != address || lane == 0 || !target;
        const unsigned run_starts = __ballot_sync(FULL_WARP, starts_run), later_starts = run_starts >> lane >> 1;
        if (run_starts != FULL_WARP) {
            const int remaining_count = later_starts ? __ffs(later_starts) : WARP_SIZE - lane;
#pragma unroll 1
            for (int distance = 1; __any_sync(FULL_WARP, distance < remaining_count); distance *= 2) {
                const Word other = shuffle_from(word, (lane + distance) % WARP_SIZE);
                if (distance >= remaining_count) continue;
#pragma unroll
                for (int j = 0; j < N; j++) word.items[j] = combine_values<OP>(word.items[j], other.items[j]);
            }
        }
        if (!starts_run || !target) return;
        if (OP <= MULTIPLY && slot_count) {
            const unsigned position = address / sizeof(Word);  // adding its high bits spreads power-of-two strides
            const unsigned slot = (position + (position >> SLOT_BITS) + (position >> 2 * SLOT_BITS)) % (1 << SLOT_BITS);
            Address owner = static_cast<volatile Address*>(addresses)[slot];
            if (!owner) owner = atomicCAS(addresses + slot, 0ull, address);
            if (!owner || owner == address) return apply<false>(words + slot, word);
        }
        apply<true>(target, word);
    }

    CT_INLINE void flush() {
        if (!slot_count) return;
        __syncthreads();
        for (int slot = threadIdx.x; slot < slot_count; slot += blockDim.x) {
            if (addresses[slot]) apply<true>(reinterpret_cast<Word*>(addresses[slot]), words[slot]);
        }
    }
};
#endif
