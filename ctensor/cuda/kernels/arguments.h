// The types that the host and the kernels share. A kernel's only parameter is a struct, which its .cu file defines
// outside `#ifdef __CUDACC_RTC__`, so that the host function includes the same definition.
#pragma once

namespace ct {

using Index = long;
constexpr int WARP_SIZE = 32, BLOCK_THREADS = 256;  // a template may define its own BLOCK_THREADS
constexpr int MAX_OPERANDS = 5;
constexpr int SMALL_RANK = 6;  // a StridedIterator of this rank is indexed in 32 bits

struct IteratorDim {
    Index size;
    unsigned long magic;          // multiplier that replaces division by `size`
    Index strides[MAX_OPERANDS];  // in bytes
};

struct alignas(16) ScalarValue {
    unsigned long words[2];
};

// It must be the last member of a parameter struct: the host fills one of the largest rank, and the driver copies only
// the dimensions that the kernel was compiled for.
template <int RANK>
struct StridedIterator {
    ScalarValue scalars[MAX_OPERANDS];  // the values of the operands whose `data` is null
    char* data[MAX_OPERANDS];
    Index numel;
    int ndim;
    IteratorDim dims[RANK];  // innermost first
};

enum ErrorKind { NO_ERROR, BAD_INDEX, ZERO_DIVISOR, BAD_VALUE };

struct ErrorSource {  // the strings are in host memory, and kernels only copy their addresses
    const char *operator_name, *message;
    int dim;
};

struct ErrorRecord {
    ErrorSource source;
    Index index, bound;
    volatile int kind;
};

// Both pointers are to mapped host memory. Each host thread has a record, and all of them share the flag.
struct ErrorReporter {
    ErrorRecord* record;
    volatile int* has_error;
    ErrorSource source;
};

}  // namespace ct

#ifndef __CUDACC_RTC__
using ct::ErrorReporter, ct::Index, ct::StridedIterator;
constexpr int RANK = 64;
#endif
