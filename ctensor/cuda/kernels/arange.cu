// Write start + i * step, in T: uint64 or float64.

struct ArangeArgs {
    void* out;
    Index count, integer_start, integer_step;
    double real_start, real_step;
};

#ifdef __CUDACC_RTC__
CT_INLINE void arange(const ArangeArgs& args) {
    const T start = is_integer<T> ? T(args.integer_start) : T(args.real_start);
    const T step = is_integer<T> ? T(args.integer_step) : T(args.real_step);
    using Signed = std::conditional_t<is_integer<T>, Index, T>;
    CT_KERNEL_LOOP(i, args.count) static_cast<Element*>(args.out)[i] = cast<Element>(Signed(start + T(i) * step));
}
#endif
