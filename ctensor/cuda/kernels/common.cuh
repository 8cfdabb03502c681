// Definitions shared by all kernel templates. codegen.py appends a template's aliases, constants and text.
namespace ct {

// ---- Conversion

struct StoredBool {  // any nonzero byte is true
    unsigned char byte;
};

template <class To, class From>
CT_INLINE To cast(From x) {
    if constexpr (std::is_same_v<To, From>) return x;
    else if constexpr (std::is_same_v<From, StoredBool>) return cast<To>(x.byte != 0);
    else if constexpr (std::is_same_v<To, StoredBool>) return StoredBool{convert<bool>(x)};
    else return convert<To>(x);
}

// ---- Vectors: N elements that are loaded and stored up to 16 bytes at a time. N is a power of two.

template <class E, int N>
struct alignas(sizeof(E) * N < 16 ? sizeof(E) * N : 16) Vector {
    E items[N];
    CT_INLINE E& operator[](int j) { return items[j]; }
    CT_INLINE const E& operator[](int j) const { return items[j]; }
};

// One instruction rounds two floats. codegen.py includes NVIDIA's header only if the kernel has the dtype.
template <class To> constexpr bool has_packed_conversion = false;
#ifdef __CUDA_FP16_TYPES_EXIST__
template <> constexpr bool has_packed_conversion<float16_t> = true;
CT_INLINE auto downcast_pair(float a, float b, float16_t) { return __half2_raw(__floats2half2_rn(a, b)); }
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
template <> constexpr bool has_packed_conversion<bfloat16_t> = true;
CT_INLINE auto downcast_pair(float a, float b, bfloat16_t) { return __nv_bfloat162_raw(__floats2bfloat162_rn(a, b)); }
#endif

template <class To, class From, int N>
CT_INLINE Vector<To, N> cast_vector(const Vector<From, N>& values) {
    Vector<To, N> results;
    if constexpr (has_packed_conversion<To> && std::is_same_v<From, float> && N > 1) {
#pragma unroll
        for (int j = 0; j < N; j += 2) {
            const auto pair = downcast_pair(values[j], values[j + 1], To());
            results[j] = To(pair.x), results[j + 1] = To(pair.y);
        }
    } else {
#pragma unroll
        for (int j = 0; j < N; j++) results[j] = cast<To>(values[j]);
    }
    return results;
}

// The bits of a Vector<E, N> as whole words, so that the compiler neither splits an access, nor unpacks one load before
// it issues the next.
template <class E, int N>
using PackedVector = std::conditional_t<(N > 1 && sizeof(E) * N >= 4), Vector<unsigned, (sizeof(E) * N + 3) / 4>,
                                        Vector<E, N>>;

// In each of these, `address` must be in global memory, with the alignment of Vector<E, N>.
template <int N, class E>
CT_INLINE PackedVector<E, N> load_packed(const E* address) {
    return *reinterpret_cast<const PackedVector<E, N>*>(address);
}

template <class To, int N, class E>
CT_INLINE Vector<To, N> load_vector(const E* address) {
    return cast_vector<To>(bit_cast<Vector<E, N>>(load_packed<N>(address)));
}

template <class E, class From, int N>
CT_INLINE void store_vector(E* address, const Vector<From, N>& values) {
    const auto packed = bit_cast<PackedVector<E, N>>(cast_vector<E>(values));
#ifdef __CUDA_ARCH__  // in a large kernel, NVRTC splits a plain assignment into several stores
    if constexpr (N > 1 && sizeof packed >= 16) {
#pragma unroll
        for (int j = 0; j < sizeof packed / 4; j += 4) {
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" :: "l"(__cvta_generic_to_global(address) + 4 * j),
                         "r"(packed[j]), "r"(packed[j + 1]), "r"(packed[j + 2]), "r"(packed[j + 3]) : "memory");
        }
        return;
    } else if constexpr (N > 1 && sizeof packed == 8) {
        asm volatile("st.global.v2.b32 [%0], {%1, %2};"
                     :: "l"(__cvta_generic_to_global(address)), "r"(packed[0]), "r"(packed[1]) : "memory");
        return;
    }
#endif
    *reinterpret_cast<PackedVector<E, N>*>(address) = packed;
}

// ---- Grids and shared memory

// The number of blocks that must fit on a multiprocessor, which sets the register budget. A template may define its
// own. With 0, ptxas chooses. If it then spills, compiler.py compiles the kernel again with CT_ALL_REGISTERS.
constexpr int MIN_BLOCKS = 0;
#ifndef CT_ALL_REGISTERS
#define CT_ALL_REGISTERS 0
#endif

CT_INLINE Index min_index(Index a, Index b) { return a < b ? a : b; }
CT_INLINE Index ceil_div(Index dividend, Index divisor) { return (dividend + divisor - 1) / divisor; }

// Granlund and Montgomery's division by an invariant integer, for a dividend of at most 31 bits.
CT_INLINE unsigned divide_by_magic(unsigned dividend, unsigned divisor, unsigned magic) {
    return (__umulhi(dividend, magic) + dividend) >> (32 - __clz(divisor - 1));
}

#define CT_KERNEL_LOOP(i, count) \
    for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += Index(gridDim.x) * blockDim.x)

template <class E>
CT_INLINE E* get_dynamic_shared() {
    extern __shared__ __align__(16) char dynamic_shared[];
    return reinterpret_cast<E*>(dynamic_shared);
}

template <class Function> struct KernelParameter;
template <class Args> struct KernelParameter<void(const Args&)> { using type = Args; };

// ---- Static layouts. A template that is compiled for one layout of its operands defines its own.

constexpr int STATIC_NDIM = 0, STATIC_REDUCED_NDIM = 0;  // with a STATIC_NDIM of 0, both are parameters
// Each mask has a bit for each operand that is: passed by value; accessed in vectors; constant along the dimension of
// the vectors; read along dimension 1 of a tile.
constexpr bool HAS_STATIC_MASKS = false;
constexpr uint64_t SCALAR_MASK = 0, VECTOR_MASK = 0, BROADCAST_MASK = 0, TRANSPOSED_MASK = 0;

CT_INLINE bool has_bit(uint64_t mask, int index) { return mask >> index & 1; }

// ---- Deferred errors. A trap would invalidate the context, so a kernel records the error and skips the element.

// The first kernel to report wins. Its threads may race, but each then writes one valid index, with one store.
CT_INLINE void report_error(const ErrorReporter& errors, ErrorKind kind, Index index, Index bound) {
    ErrorRecord* record = errors.record;
    if (record->kind != NO_ERROR) return;
    record->source = errors.source, record->index = index, record->bound = bound;
    __threadfence_system();
    record->kind = kind;
    __threadfence_system();
    *errors.has_error = 1;
}

CT_INLINE void report_bad_index(const ErrorReporter& errors, Index index, Index bound) {
    report_error(errors, BAD_INDEX, index, bound);
}

// Return whether `index` is in [0, bound), and report it if not.
CT_INLINE bool check_index(const ErrorReporter& errors, Index index, Index bound) {
    if (uint64_t(index) < uint64_t(bound)) return true;
    report_bad_index(errors, index, bound);
    return false;
}

}  // namespace ct
