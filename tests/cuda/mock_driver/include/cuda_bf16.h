// The part of NVIDIA's header that kernels use. The real one needs the system's headers, which are slow to compile.
#pragma once
#define __CUDA_BF16_TYPES_EXIST__

struct __nv_bfloat162_raw {
    unsigned short x, y;
};

inline unsigned short mock_round_to_bfloat16(float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline __nv_bfloat162_raw __floats2bfloat162_rn(float a, float b) {
    return {mock_round_to_bfloat16(a), mock_round_to_bfloat16(b)};
}
