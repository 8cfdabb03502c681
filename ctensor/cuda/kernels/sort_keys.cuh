// The order of elements, as unsigned keys, and the ranks that a kernel returns. The template has the dtypes Element and
// Key. Key has the size of Element, or is narrower for an unsigned Element, whose larger values are then all equal.
#pragma once

enum RankMode { GIVEN_RANKS, MEDIAN_RANK, NAN_MEDIAN_RANK };

// The elements that each row gives: those of `count` ranks from `first`, or from `list`, or its median.
struct RankRequest {
    const Index* list;  // null, or `count` ranks for each row
    Index first, count;
    int mode;
};

#ifdef __CUDACC_RTC__
using KeyWord = std::conditional_t<sizeof(Key) == 8, unsigned long long, unsigned>;
constexpr int KEY_BITS = 8 * sizeof(Key);
constexpr KeyWord MAX_KEY = Key(-1), SIGN_BIT = KeyWord(1) << (KEY_BITS - 1);
constexpr bool HAS_NAN = std::is_floating_point_v<Element> || is_reduced_float<Element>;

// Every NaN has the key MAX_KEY, and -0.0 has the key of 0.0.
template <class E>
CT_INLINE KeyWord compute_ascending_key(E value) {
    if constexpr (std::is_same_v<E, StoredBool>) {
        return value.byte != 0;
    } else if constexpr (HAS_NAN) {
        constexpr int MANTISSA_BITS = sizeof(E) == 8 ? 52 : sizeof(E) == 4 ? 23 : std::is_same_v<E, float16_t> ? 10 : 7;
        constexpr KeyWord INFINITY_BITS = (SIGN_BIT - 1) >> MANTISSA_BITS << MANTISSA_BITS;
        const KeyWord bits = bit_cast<Key>(value), magnitude = bits & (SIGN_BIT - 1);
        return magnitude > INFINITY_BITS ? MAX_KEY : bits & SIGN_BIT ? SIGN_BIT - magnitude : SIGN_BIT + magnitude;
    } else if constexpr (std::is_signed_v<E>) {
        return Key(value) ^ SIGN_BIT;
    } else {
        return value < MAX_KEY ? value : MAX_KEY;
    }
}

CT_INLINE KeyWord compute_key(Element value, bool descending) {
    return compute_ascending_key(value) ^ (descending ? MAX_KEY : 0);
}

CT_INLINE bool is_nan_element(Element value) { return HAS_NAN && compute_ascending_key(value) == MAX_KEY; }

// Return the rank of a row's result `j`. Only a median uses `nan_count`; with MEDIAN_RANK it is the first NaN, if any.
CT_INLINE Index resolve_rank(const RankRequest& ranks, Index row, Index j, Index length, Index nan_count) {
    const Index number_count = length - nan_count;
    if (ranks.mode == MEDIAN_RANK && nan_count) return number_count;
    if (ranks.mode != GIVEN_RANKS) return number_count ? (number_count - 1) / 2 : 0;
    if (!ranks.list) return ranks.first + j;
    const Index rank = ranks.list[row * ranks.count + j];
    return rank < 0 ? 0 : min_index(rank, length - 1);
}
#endif
