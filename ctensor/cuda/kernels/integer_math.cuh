// Integer arithmetic that wraps around. scalar_math.h relies on -fwrapv for that, which NVRTC does not have.
namespace ct {

// Return an integer as an unsigned type that is not promoted to int, and any other value as it is.
template <class V>
CT_INLINE auto to_wrapping(V value) {
    if constexpr (!is_integer<V> || std::is_same_v<V, bool>) return value;
    else return std::conditional_t<sizeof(V) <= 4, uint32_t, uint64_t>(value);
}

// The functions of scalar_math.h whose intermediate values can overflow.
#define CT_WRAPPING_FUNCTIONS(V)                                                                                       \
    template <> CT_INLINE auto unsigned_abs(V a) { return a < 0 ? -to_wrapping(a) : to_wrapping(a); }                  \
    template <> CT_INLINE V truncated_quotient(V a, V b) { return b == -1 ? V(-to_wrapping(a)) : b ? a / b : a; }      \
    template <> CT_INLINE V truncated_remainder(V a, V b) { return a - to_wrapping(truncated_quotient(a, b)) * b; }    \
    template <> CT_INLINE V lcm(V a, V b, V c) { return unsigned_abs(V(to_wrapping(truncated_quotient(a, c)) * b)); }
#define CT_WRAPPING_POWER(V) \
    template <> CT_INLINE V power_by_squaring(V a, V b) { return power_by_squaring(to_wrapping(a), b); }
CT_WRAPPING_FUNCTIONS(int32_t) CT_WRAPPING_FUNCTIONS(int64_t)
CT_WRAPPING_POWER(uint16_t) CT_WRAPPING_POWER(int32_t) CT_WRAPPING_POWER(int64_t)

// The identities of the minimum and the maximum.
template <class V>
CT_INLINE V get_highest() {
    if constexpr (!is_integer<V>) return INFINITY;
    else return V(~uint64_t(0) >> (64 - 8 * sizeof(V) + std::is_signed_v<V>));
}

template <class V>
CT_INLINE V get_lowest() {
    if constexpr (!is_integer<V>) return -INFINITY;
    else return std::is_signed_v<V> ? ~get_highest<V>() : 0;
}

}  // namespace ct
