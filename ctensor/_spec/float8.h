// The float8 storage types and their conversions, which give the same bits as PyTorch's.
//
// `convert` finds `upcast` and `downcast` by argument-dependent lookup. As in scalar_math.h, the functions select
// with ?: so that loops over them vectorize. NVRTC reads this file too, after scalar_math.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "scalar_math.h"
#endif

namespace ct {

enum class float8_e4m3fn_t : uint8_t {};  // 0x7f is NaN, and there is no infinity
enum class float8_e5m2_t : uint8_t {};    // the high byte of a float16

// Convert to float32. The encodings from FIRST_NONFINITE on keep their mantissa bits, and a NaN becomes quiet.
template <int MANTISSA_BITS, int FIRST_NONFINITE>
CT_INLINE float decode_float8(int32_t bits) {
    constexpr int BIAS = (1 << (6 - MANTISSA_BITS)) - 1, LAST_NON_NAN = FIRST_NONFINITE < 0x7f ? FIRST_NONFINITE : 0x7e;
    constexpr float SMALLEST_SUBNORMAL = 1.0f / (1 << (BIAS - 1 + MANTISSA_BITS));
    int32_t magnitude = bits & 0x7f, shifted = magnitude << (23 - MANTISSA_BITS);
    int32_t subnormal = bit_cast<int32_t>(float(magnitude) * SMALLEST_SUBNORMAL);
    int32_t finite = magnitude < 1 << MANTISSA_BITS ? subnormal : shifted + ((127 - BIAS) << 23);
    int32_t nonfinite = (magnitude >= FIRST_NONFINITE ? 0x7f800000 : 0) | (magnitude > LAST_NON_NAN ? 0x400000 : 0);
    return bit_cast<float>(finite | nonfinite | int32_t(uint32_t(bits & 0x80) << 24));
}

// Round to the nearest float8, with ties to even. A magnitude that is too large becomes OVERFLOW_BITS.
template <int MANTISSA_BITS, int OVERFLOW_BITS>
CT_INLINE int32_t encode_float8(float value) {
    constexpr int BIAS = (1 << (6 - MANTISSA_BITS)) - 1, SHIFT = 23 - MANTISSA_BITS;
    // Floats near this value are as far apart as float8 subnormals, so adding it does the rounding.
    constexpr float OFFSET = 1 << (SHIFT + 1 - BIAS);
    int32_t bits = bit_cast<int32_t>(value), magnitude = bits & 0x7fffffff;
    int32_t normal = (magnitude - ((127 - BIAS) << 23) + (1 << (SHIFT - 1)) - 1 + (magnitude >> SHIFT & 1)) >> SHIFT;
    int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(magnitude) + OFFSET) - bit_cast<int32_t>(OFFSET);
    int32_t rounded = magnitude < (128 - BIAS) << 23 ? subnormal : normal < OVERFLOW_BITS ? normal : OVERFLOW_BITS;
    return (magnitude > 0x7f800000 ? 0x7f : rounded) | (bits >> 24 & 0x80);
}

CT_INLINE float upcast(float8_e4m3fn_t x) { return decode_float8<3, 0x7f>(int32_t(x)); }
CT_INLINE float upcast(float8_e5m2_t x) { return decode_float8<2, 0x7c>(int32_t(x)); }

// float8_e4m3fn saturates at 448, and float8_e5m2 overflows to infinity.
CT_INLINE float8_e4m3fn_t downcast(float x, float8_e4m3fn_t) { return float8_e4m3fn_t(encode_float8<3, 0x7e>(x)); }
CT_INLINE float8_e5m2_t downcast(float x, float8_e5m2_t) { return float8_e5m2_t(encode_float8<2, 0x7c>(x)); }

// Both 16-bit types hold every float8 value, so these conversions do not round.

CT_INLINE bfloat16_t truncate_to_bfloat16(float x) { return bfloat16_t(x != x ? 0x7fc0 : bit_cast<uint32_t>(x) >> 16); }

template <>
CT_INLINE bfloat16_t convert<bfloat16_t>(float8_e4m3fn_t x) { return truncate_to_bfloat16(upcast(x)); }

template <>
CT_INLINE bfloat16_t convert<bfloat16_t>(float8_e5m2_t x) { return truncate_to_bfloat16(upcast(x)); }

template <>
CT_INLINE float16_t convert<float16_t>(float8_e4m3fn_t x) {
    uint16_t magnitude = uint16_t(x) & 0x7f;
    // A subnormal becomes normal: its leading mantissa bit moves to the implicit position.
    uint16_t subnormal = magnitude >= 4 ? 0x1c00 + (magnitude << 8) : magnitude >= 2 ? 0x1800 + (magnitude << 9)
                                                                                     : 0x1800 * magnitude;
    uint16_t finite = magnitude < 8 ? subnormal : uint16_t((magnitude << 7) + ((15 - 7) << 10));
    return float16_t((magnitude == 0x7f ? 0x7f80 : finite) | (uint16_t(x) & 0x80) << 8);
}

template <>
CT_INLINE float16_t convert<float16_t>(float8_e5m2_t x) {
    return float16_t(uint16_t(x) << 8 | ((uint16_t(x) & 0x7f) > 0x7c ? 0x200 : 0));
}

}  // namespace ct
