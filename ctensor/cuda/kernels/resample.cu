// Separable resampling, with one thread for each target element. _kernels/resample.pxd describes the tables.

struct AxisTable {
    const Index* spans;  // a start and a count for each target index, or null if the axis is unchanged
    Index source_size, target_size, weight_stride;
    int fraction_bits;
};

struct ResampleArgs {
    void* target;
    const void* source;
    Index target_numel, channel_count;
    AxisTable rows, columns;
};

#ifdef __CUDACC_RTC__
constexpr bool is_fixed_point = std::is_same_v<Source, uint8_t>;
using Weight = std::conditional_t<is_fixed_point, int16_t, T>;
using Sum = std::conditional_t<is_fixed_point, int, T>;

// Return the weighted sum of `get_value(i)` over the source indices of one target index.
template <class GetValue>
CT_INLINE Sum sum_taps(const AxisTable& table, Index index, GetValue get_value) {
    if (!table.spans) return get_value(index);
    const Index start = table.spans[2 * index], count = table.spans[2 * index + 1];
    const Weight* weights = reinterpret_cast<const Weight*>(table.spans + 2 * table.target_size);
    weights += index * table.weight_stride;
    Sum total = count ? -Sum(0) : Sum(0);  // adding to -0 keeps the sign of a zero
    for (Index tap = 0; tap < count; tap++) total += weights[tap] * get_value(start + tap);
    if constexpr (is_fixed_point) {
        const int rounded = (int(total) + (1 << table.fraction_bits >> 1)) >> table.fraction_bits;
        return rounded < 0 ? 0 : rounded > 255 ? 255 : rounded;
    }
    return total;
}

CT_INLINE void resample_planes(const ResampleArgs& args) {
    CT_KERNEL_LOOP(i, args.target_numel) {
        const Index pixel = i / args.channel_count, row = pixel / args.columns.target_size;
        const Index plane = row / args.rows.target_size, column = pixel - row * args.columns.target_size;
        const Index row_length = args.columns.source_size * args.channel_count;
        const Source* source = static_cast<const Source*>(args.source) + plane * args.rows.source_size * row_length
            + (i - pixel * args.channel_count);
        const Sum total = sum_taps(args.rows, row - plane * args.rows.target_size, [&](Index y) {
            return sum_taps(args.columns, column, [&](Index x) {
                return cast<Sum>(source[y * row_length + x * args.channel_count]);
            });
        });
        static_cast<Target*>(args.target)[i] = cast<Target>(total);
    }
}
#endif
