// The iterator of a fused kernel. It has the members of a StridedIterator, but exactly the dimensions and operands that
// the kernel was compiled for, because the cost of a launch grows with the size of its parameters.
#pragma once

template <int N>
struct FusedDim {
    ct::Index size;
    unsigned long magic;
    ct::Index strides[N];
};

template <int NDIM, int N>
struct FusedIterator {
    ct::ScalarValue scalars[N];
    char* data[N];
    ct::Index numel;
    FusedDim<N> dims[NDIM];
};

#ifndef __CUDACC_RTC__
// The host plans a launch on the largest iterator, and then packs it.
template <int NDIM, int N>
struct UnpackedIterator : FusedIterator<NDIM, N> {
    int ndim, operand_count;
};
#endif
