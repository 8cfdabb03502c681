"""Convert 16 values between float16 and float32 with the F16C instructions."""

cdef extern from * nogil:
    """
    #ifdef __F16C__
    #include <immintrin.h>
    static inline void convert_float16_to_float32(float* out, const void* data) {
    #ifdef __AVX512F__
        _mm512_storeu_ps(out, _mm512_maskz_cvtph_ps(-1, *(__m256i_u*)data));
    #else
        for (int i = 0; i < 2; i++) _mm256_storeu_ps(out + 8 * i, _mm256_cvtph_ps(((__m128i_u*)data)[i]));
    #endif
    }
    static inline void convert_float32_to_float16(void* out, const float* data) {
    #ifdef __AVX512F__
        *(__m256i_u*)out = _mm512_maskz_cvtps_ph(-1, _mm512_loadu_ps(data), 0);
    #else
        for (int i = 0; i < 2; i++) ((__m128i_u*)out)[i] = _mm256_cvtps_ph(_mm256_loadu_ps(data + 8 * i), 0);
    #endif
    }
    #endif
    """
    void convert_float16_to_float32(float* out, const void* data)
    void convert_float32_to_float16(void* out, const float* data)
