// The part of NVIDIA's header that kernels use. The real one needs the system's headers, which are slow to compile.
#pragma once
#define __CUDA_FP16_TYPES_EXIST__

struct __half2_raw {
    unsigned short x, y;
};

inline unsigned short mock_round_to_float16(float value) {
    const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, magnitude = __float_as_uint(value) & 0x7fffffff;
    if (value != value) return 0x7fff;
    if (fabsf(value) >= 65520) return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14f) return sign | unsigned(rintf(fabsf(value) * 0x1p24f));
    return sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline __half2_raw __floats2half2_rn(float a, float b) { return {mock_round_to_float16(a), mock_round_to_float16(b)}; }
