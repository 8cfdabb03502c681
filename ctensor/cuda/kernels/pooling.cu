// Pooling and its gradients, with one thread for each element of the target. A gradient gathers from the windows that
// contain its element, so it needs no atomics and is deterministic. _kernels/pooling.pxd describes the operands.

struct AxisArgs {
    Index input_size, output_size, kernel_size, stride, padding, dilation;  // a kernel_size of 0 means adaptive
};

struct PoolingArgs {
    void* target;
    const void* source;
    void* indices;
    const void* samples;
    Index target_count, inner_count, divisor;
    AxisArgs axes[3];
    int sample_count;
    bool count_include_pad;
};

#ifdef __CUDACC_RTC__
// `Offset` is int32 where every size and product fits, because 64-bit division is several times slower.
struct Range {
    Offset start, end, padded_count;
};

struct Coordinates {
    Offset outer, inner, spatial[3];
};

template <bool is_output>
CT_INLINE Coordinates unravel_index(const PoolingArgs& args, Offset index) {
    Coordinates result;
    result.inner = index % Offset(args.inner_count), index /= Offset(args.inner_count);
#pragma unroll
    for (int dim = 2; dim >= 0; dim--) {
        const Offset size = is_output ? args.axes[dim].output_size : args.axes[dim].input_size;
        result.spatial[dim] = index % size, index /= size;
    }
    result.outer = index;
    return result;
}

// Return the first element of fractional window `index`.
CT_INLINE Offset get_fractional_start(const PoolingArgs& args, Offset plane, int dim, Offset index) {
    const Offset count = args.axes[dim].output_size, last = args.axes[dim].input_size - args.axes[dim].kernel_size;
    if (index == count - 1) return last;
    const Index sample_index = Index(plane) * args.sample_count + (args.sample_count == 3 ? dim : 2 - dim);
    const T sample = cast<T>(static_cast<const Element*>(args.samples)[sample_index]), step = T(last) / T(count - 1);
    const T start = trunc((T(index) + sample) * step) - trunc(sample * step);
    return start >= T(last) ? last : start > 0 ? Offset(start) : 0;
}

// Return the elements of the input that output `index` pools, which are `dilation` apart.
CT_INLINE Range get_window(const PoolingArgs& args, Offset plane, int dim, Offset index) {
    const AxisArgs& axis = args.axes[dim];
    const Offset size = axis.input_size, kernel_size = axis.kernel_size, dilation = axis.dilation;
    if (args.samples) {
        const Offset start = get_fractional_start(args, plane, dim, index);
        return {start, start + kernel_size, kernel_size};
    }
    if (kernel_size == 0) {
        const Offset count = axis.output_size, start = index * size / count;
        const Offset end = ((index + 1) * size + count - 1) / count;
        return {start, end, end - start};
    }
    Offset start = index * Offset(axis.stride) - Offset(axis.padding);
    const Offset end = min_index(start + (kernel_size - 1) * dilation + 1, size + axis.padding);
    const Offset padded_count = end - start;
    if (start < 0) start += (dilation - 1 - start) / dilation * dilation;
    return {start, end < size ? end : size, padded_count};
}

// Return the number of fractional windows that start at or before `limit`.
CT_INLINE Offset count_fractional_starts(const PoolingArgs& args, Offset plane, int dim, Offset limit) {
    Offset low = 0, high = args.axes[dim].output_size;
    while (low < high) {
        const Offset middle = low + (high - low) / 2;
        if (get_fractional_start(args, plane, dim, middle) <= limit) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Return the outputs whose windows span input `index`.
CT_INLINE Range get_transposed_window(const PoolingArgs& args, Offset plane, int dim, Offset index) {
    const AxisArgs& axis = args.axes[dim];
    const Offset size = axis.input_size, count = axis.output_size, stride = axis.stride;
    const Offset extent = (axis.kernel_size - 1) * axis.dilation + 1, padded = index + Offset(axis.padding);
    if (args.samples) {
        const Offset start = count_fractional_starts(args, plane, dim, index - extent);
        return {start, count_fractional_starts(args, plane, dim, index), 0};
    }
    if (axis.kernel_size == 0) return {index * count / size, ((index + 1) * count + size - 1) / size, 0};
    return {padded < extent ? 0 : (padded - extent) / stride + 1, Offset(min_index(padded / stride + 1, count)), 0};
}

CT_INLINE Offset count_divisor_elements(const PoolingArgs& args, const Range& window) {
    return args.count_include_pad ? window.padded_count : window.end - window.start;
}

template <bool is_max>
CT_INLINE void pool_windows(const PoolingArgs& args) {
    const Offset height = args.axes[1].input_size, width = args.axes[2].input_size, pitch = args.inner_count;
    CT_KERNEL_LOOP(i, args.target_count) {
        const Coordinates output = unravel_index<true>(args, i);
        const Element* plane = static_cast<const Element*>(args.source) +
                               output.outer * args.axes[0].input_size * height * width * pitch + output.inner;
        Range windows[3];
        T divisor = 1, result = is_max ? -T(INFINITY) : 0;
        Offset best = -1;
#pragma unroll
        for (int dim = 0; dim < 3; dim++) {
            windows[dim] = get_window(args, output.outer, dim, output.spatial[dim]);
            divisor *= count_divisor_elements(args, windows[dim]);
        }
        for (Offset d = windows[0].start; d < windows[0].end; d += Offset(args.axes[0].dilation)) {
            for (Offset h = windows[1].start; h < windows[1].end; h += Offset(args.axes[1].dilation)) {
                for (Offset w = windows[2].start; w < windows[2].end; w += Offset(args.axes[2].dilation)) {
                    const Offset position = (d * height + h) * width + w;
                    const T value = cast<T>(plane[position * pitch]);
                    if (!is_max) result += value;
                    else if (value > result || value != value || best < 0) result = value, best = position;
                }
            }
        }
        if (!is_max) result /= args.divisor ? T(args.divisor) : divisor;
        else if (args.indices) static_cast<StoredIndex*>(args.indices)[i] = best;
        static_cast<Element*>(args.target)[i] = cast<Element>(result);
    }
}

template <bool is_max>
CT_INLINE void gather_gradients(const PoolingArgs& args) {
    const Offset depth = args.axes[0].output_size, height = args.axes[1].output_size, width = args.axes[2].output_size;
    CT_KERNEL_LOOP(i, args.target_count) {
        const Coordinates input = unravel_index<false>(args, i);
        const auto get_factor = [&](int dim, Offset index) {
            return is_max ? T(1) : T(count_divisor_elements(args, get_window(args, input.outer, dim, index)));
        };
        Range outputs[3];
        Offset position = 0;
        T total = 0;
#pragma unroll
        for (int dim = 0; dim < 3; dim++) {
            outputs[dim] = get_transposed_window(args, input.outer, dim, input.spatial[dim]);
            position = position * Offset(args.axes[dim].input_size) + input.spatial[dim];
        }
        for (Offset d = outputs[0].start; d < outputs[0].end; d++) {
            for (Offset h = outputs[1].start; h < outputs[1].end; h++) {
                const T row_factor = get_factor(0, d) * get_factor(1, h);
                for (Offset w = outputs[2].start; w < outputs[2].end; w++) {
                    const Offset offset =
                        (((input.outer * depth + d) * height + h) * width + w) * Offset(args.inner_count) + input.inner;
                    if (is_max && static_cast<const StoredIndex*>(args.indices)[offset] != position) continue;
                    const T grad = cast<T>(static_cast<const Element*>(args.source)[offset]);
                    total += is_max ? grad : grad / (args.divisor ? T(args.divisor) : row_factor * get_factor(2, w));
                }
            }
        }
        static_cast<Element*>(args.target)[i] = cast<Element>(total);
    }
}

CT_INLINE void max_pool(const PoolingArgs& args) { pool_windows<true>(args); }
CT_INLINE void average_pool(const PoolingArgs& args) { pool_windows<false>(args); }
CT_INLINE void max_pool_backward(const PoolingArgs& args) { gather_gradients<true>(args); }
CT_INLINE void average_pool_backward(const PoolingArgs& args) { gather_gradients<false>(args); }
#endif
