// Grid sampling, with one thread for each point. The input gradient adds atomically, in no fixed order.

struct GridSampleArgs {  // as in _kernels/grid_sample.pxd
    void* input;
    const void* grid;
    void* output;
    void* grid_grad;
    Index batch_size, channel_count, point_count, pixel_count, channel_stride, pixel_stride;
    int sizes[3];
    bool align_corners;
};

#ifdef __CUDACC_RTC__
enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };
constexpr int AXIS_TAPS = MODE == NEAREST ? 1 : MODE == BILINEAR ? 2 : 4;
constexpr int TAPS = AXIS_TAPS * AXIS_TAPS * (NDIM == 3 ? AXIS_TAPS : 1);

struct AxisTaps {
    int indices[AXIS_TAPS];  // -1 outside the input
    T weights[AXIS_TAPS];
    T derivatives[AXIS_TAPS];  // of the weights, by the normalized coordinate
};

// Move `x` into the input, and multiply `derivative` by that of the move. NaN becomes 0.
CT_INLINE T apply_padding(T x, int size, bool align_corners, T& derivative) {
    if (PADDING == ZEROS) return x;
    const T low = align_corners ? 0 : -0.5, last = size - 1, period = 2 * (last - 2 * low);
    if (PADDING == REFLECTION) {
        const T offset = x - low, remainder = abs(offset) - floor(abs(offset) / period) * period;
        const bool is_mirrored = remainder > period - remainder;
        if (is_mirrored != (offset < 0)) derivative = -derivative;
        x = (is_mirrored ? period - remainder : remainder) + low;
    }
    if (x > 0 && x < last) return x;
    derivative = 0;
    return x > 0 ? last : 0;
}

CT_INLINE AxisTaps compute_axis_taps(T coordinate, int size, bool align_corners) {
    AxisTaps taps;
    T derivative = T(size - align_corners) / 2;
    T x = align_corners ? (coordinate + 1) * derivative : ((coordinate + 1) * size - 1) / 2;
    if (MODE != BICUBIC) x = apply_padding(x, size, align_corners, derivative);
    if (NDIM == 3 && !(abs(x) < 2 * T(size) + 2)) x = -2;  // as on the CPU, NaN is outside a volume
    const T start = MODE == NEAREST ? rint(x) : floor(x), t = x - start, a = -0.75;
#pragma unroll
    for (int tap = 0; tap < AXIS_TAPS; tap++) {
        const bool is_after = tap >= AXIS_TAPS / 2;
        const T distance = is_after ? 1 - t : t, complement = is_after ? t : 1 - t;
        const T direction = is_after ? -derivative : derivative;
        T position = start + (tap - (MODE == BICUBIC)), unused_derivative = 0;
        if (MODE == NEAREST) taps.weights[tap] = 1, taps.derivatives[tap] = 0;
        else if (MODE == BILINEAR) taps.weights[tap] = complement, taps.derivatives[tap] = -direction;
        else if (tap == 1 || tap == 2) {
            taps.weights[tap] = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
            taps.derivatives[tap] = direction * (3 * (a + 2) * distance - 2 * (a + 3)) * distance;
        } else {
            taps.weights[tap] = a * distance * complement * complement;
            taps.derivatives[tap] = direction * a * complement * (complement - 2 * distance);
        }
        if (MODE == BICUBIC) position = apply_padding(position, size, align_corners, unused_derivative);
        taps.indices[tap] = position >= 0 && position < T(2147483520) && int(position) < size ? int(position) : -1;
    }
    return taps;
}

struct Point {
    T* input;  // channel 0 of the point's image
    T* output;  // and of the point itself
    Index offsets[TAPS];  // -1 outside the input
    T weights[TAPS], derivatives[NDIM][TAPS];

    CT_INLINE Point(const GridSampleArgs& args, Index i) {
        const Index batch = i / args.point_count;
        input = static_cast<T*>(args.input) + batch * args.channel_count * args.pixel_count;
        output = static_cast<T*>(args.output) + batch * (args.channel_count - 1) * args.point_count + i;
        AxisTaps axes[NDIM];
#pragma unroll
        for (int d = 0; d < NDIM; d++) {
            const T coordinate = static_cast<const T*>(args.grid)[i * NDIM + d];
            axes[d] = compute_axis_taps(coordinate, args.sizes[d], args.align_corners);
        }
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            Index offset = 0, stride = args.pixel_stride;
            weights[tap] = 1;
#pragma unroll
            for (int d = 0, digits = tap; d < NDIM; stride *= args.sizes[d++], digits /= AXIS_TAPS) {
                const int k = digits % AXIS_TAPS;
                offset = offset < 0 || axes[d].indices[k] < 0 ? -1 : offset + axes[d].indices[k] * stride;
#pragma unroll
                for (int other = 0; other < d; other++) derivatives[other][tap] *= axes[d].weights[k];
                derivatives[d][tap] = weights[tap] * axes[d].derivatives[k];
                weights[tap] *= axes[d].weights[k];
            }
            offsets[tap] = offset;
        }
    }

    CT_INLINE T sum_taps(const T* factors, Index channel_offset) const {
        T total = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            total += factors[tap] * (offsets[tap] < 0 ? T(0) : input[channel_offset + offsets[tap]]);
        }
        return total;
    }
};

CT_INLINE void sample_points(const GridSampleArgs& args) {
    CT_KERNEL_LOOP(i, args.batch_size * args.point_count) {
        const Point point(args, i);
        for (Index c = 0; c < args.channel_count; c++) {
            point.output[c * args.point_count] = point.sum_taps(point.weights, c * args.channel_stride);
        }
    }
}

CT_INLINE void scatter_points(const GridSampleArgs& args) {
    CT_KERNEL_LOOP(i, args.batch_size * args.point_count) {
        const Point point(args, i);
        for (Index c = 0; c < args.channel_count; c++) {
            const T grad = point.output[c * args.point_count];
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++) {
                if (point.offsets[tap] < 0) continue;
                atomicAdd(point.input + c * args.channel_stride + point.offsets[tap], point.weights[tap] * grad);
            }
        }
    }
}

CT_INLINE void differentiate_points(const GridSampleArgs& args) {
    CT_KERNEL_LOOP(i, args.batch_size * args.point_count) {
        const Point point(args, i);
        T totals[NDIM] = {};
        for (Index c = 0; c < args.channel_count; c++) {
            const T grad = point.output[c * args.point_count];
#pragma unroll
            for (int d = 0; d < NDIM; d++) {
                totals[d] += grad * point.sum_taps(point.derivatives[d], c * args.channel_stride);
            }
        }
#pragma unroll
        for (int d = 0; d < NDIM; d++) static_cast<T*>(args.grid_grad)[i * NDIM + d] = totals[d];
    }
}
#endif
