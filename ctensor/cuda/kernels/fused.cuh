// Adapt pointwise.cu or reduce.cu, which follows, to a fused program. These definitions hide those of the namespace ct.
#include "fused_args.h"

constexpr bool HAS_STATIC_MASKS = true;
constexpr int MAX_OPERANDS = OPERAND_COUNT, CHECKS_DIVISOR = false;
using IteratorDim = FusedDim<OPERAND_COUNT>;

template <int>
struct StridedIterator : FusedIterator<STATIC_NDIM, OPERAND_COUNT> {
    static constexpr int ndim = STATIC_NDIM;
};

using ct::convert;

// A chain of bfloat16 operators rounds after each one, which takes six instructions in software.
template <class To>
CT_INLINE To convert(float x) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<To, bfloat16_t>) {
        uint32_t pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
        __builtin_assume((pair & 0xffff) == 0);  // so that the conversion back to float is free
        return bfloat16_t(pair >> 16);
    }
#endif
    return ct::convert<To>(x);
}
