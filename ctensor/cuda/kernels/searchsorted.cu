// Binary search of contiguous sorted rows.

struct SearchArgs {
    Index* out;
    const void *sorted_rows, *values;
    Index value_count, length, values_per_row;
    bool include_equal;
};

#ifdef __CUDACC_RTC__
// Write the number of elements of its row that precede each value, counting equal ones if `include_equal`. Every lane
// takes the same number of steps, so a warp does not diverge.
CT_INLINE void searchsorted(const SearchArgs& args) {
    CT_KERNEL_LOOP(i, args.value_count) {
        const Element* row = static_cast<const Element*>(args.sorted_rows);
        if (args.values_per_row < args.value_count) row += i / args.values_per_row * args.length;
        const T value = cast<T>(static_cast<const Element*>(args.values)[i]);
        Index low = 0;
        for (Index remaining = args.length; remaining; remaining /= 2) {
            const T item = cast<T>(row[low + remaining / 2]);
            const bool precedes = args.include_equal ? !is_less_nan_last(value, item) : is_less_nan_last(item, value);
            if (precedes) low += remaining - remaining / 2;
        }
        args.out[i] = low;
    }
}
#endif
