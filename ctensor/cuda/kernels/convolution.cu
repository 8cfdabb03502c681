// Sliding windows in three dimensions: im2col and col2im around a matrix product, and direct depthwise convolution.
// Element `tap` of the window at position o is at o * stride + tap * dilation - padding in the image. Every kernel
// gathers, so none needs atomics.

constexpr int TAPS_PER_THREAD = 8;  // of the last dimension, in the gradient of a depthwise weight

struct WindowOperand {  // strides are in elements
    void* data;
    Index size[3], strides[3];
    Index batch_stride, group_stride, channel_stride;  // the channel is within its group
};

struct WindowArgs {
    WindowOperand image;
    WindowOperand windows;  // the columns, or the output of a depthwise convolution; `size` counts the positions
    Index tap_stride;       // of the columns
    void* weight;           // depthwise only: [group, channel, tap], and for its gradient [group, channel, tap, split]
    const void* bias;       // or null
    Index batch_size, group_count, channel_count, split_count;
    Index kernel_size[3], stride[3], dilation[3], padding[3];
    bool is_channels_last;  // whether adjacent threads take adjacent channels, instead of adjacent positions
};

#ifdef __CUDACC_RTC__
struct Point {
    Index sample, group, channel, position[3];
};

// Return `index % size`, and leave the quotient in `index`.
CT_INLINE Index extract_coordinate(Index& index, Index size) {
    if (size == 1) return 0;
    const Index quotient = uint64_t(index) / uint64_t(size), digit = index - quotient * size;
    index = quotient;
    return digit;
}

CT_INLINE Index count_points(const WindowArgs& args, const WindowOperand& operand, Index channel_count) {
    return args.batch_size * args.group_count * channel_count * operand.size[0] * operand.size[1] * operand.size[2];
}

CT_INLINE Point unravel_point(const WindowArgs& args, const WindowOperand& operand, Index channel_count, Index index) {
    Point point = {};
    const auto extract_channel = [&] {
        point.channel = extract_coordinate(index, channel_count);
        point.group = extract_coordinate(index, args.group_count);
    };
    if (args.is_channels_last) extract_channel();
#pragma unroll
    for (int d = 2; d >= 0; d--) point.position[d] = extract_coordinate(index, operand.size[d]);
    if (!args.is_channels_last) extract_channel();
    point.sample = index;
    return point;
}

template <class E>
CT_INLINE E* get_plane(const WindowOperand& operand, const Point& point) {
    return static_cast<E*>(operand.data) + point.sample * operand.batch_stride + point.group * operand.group_stride +
           point.channel * operand.channel_stride;
}

template <class E>
CT_INLINE E* get_address(const WindowOperand& operand, const Point& point) {
    return get_plane<E>(operand, point) + point.position[0] * operand.strides[0] +
           point.position[1] * operand.strides[1] + point.position[2] * operand.strides[2];
}

CT_INLINE Index count_taps(const WindowArgs& args) {
    return args.kernel_size[0] * args.kernel_size[1] * args.kernel_size[2];
}

CT_INLINE T load_bias(const WindowArgs& args, Index channel) {
    return args.bias ? cast<T>(static_cast<const Output*>(args.bias)[channel]) : T(0);
}

// Return the index in the image of tap `k` of the window at `position`, or -1 if that is padding.
CT_INLINE Index find_pixel(const WindowArgs& args, int d, Index position, Index k) {
    const Index index = position * args.stride[d] + k * args.dilation[d] - args.padding[d];
    return uint64_t(index) < uint64_t(args.image.size[d]) ? index : -1;
}

// Return the position of the window whose tap `k` is at `index` in the image, or -1 if there is none.
CT_INLINE Index find_window(const WindowArgs& args, int d, Index index, Index k) {
    Index position = index + args.padding[d] - k * args.dilation[d];
    if (position < 0 || extract_coordinate(position, args.stride[d])) return -1;
    return position < args.windows.size[d] ? position : -1;
}

// Call `visit(tap, offset)` for each tap of the window at `point`, with the offset in the image or -1 for padding.
template <class Visit>
CT_INLINE void visit_pixels(const WindowArgs& args, const Point& point, Visit visit) {
    const Index* strides = args.image.strides;
    Index tap = 0;
    for (Index kz = 0; kz < args.kernel_size[0]; kz++) {
        const Index z = find_pixel(args, 0, point.position[0], kz);
        for (Index ky = 0; ky < args.kernel_size[1]; ky++) {
            const Index y = find_pixel(args, 1, point.position[1], ky);
            for (Index kx = 0; kx < args.kernel_size[2]; kx++) {
                const Index x = find_pixel(args, 2, point.position[2], kx);
                visit(tap++, (z | y | x) < 0 ? -1 : z * strides[0] + y * strides[1] + x * strides[2]);
            }
        }
    }
}

// Call `visit(tap, offset)` for each window that covers the pixel at `point`, with the offset in `args.windows`.
template <class Visit>
CT_INLINE void visit_windows(const WindowArgs& args, const Point& point, Visit visit) {
    const Index* strides = args.windows.strides;
    for (Index kz = 0; kz < args.kernel_size[0]; kz++) {
        const Index z = find_window(args, 0, point.position[0], kz);
        for (Index ky = 0; z >= 0 && ky < args.kernel_size[1]; ky++) {
            const Index y = find_window(args, 1, point.position[1], ky);
            for (Index kx = 0; y >= 0 && kx < args.kernel_size[2]; kx++) {
                const Index x = find_window(args, 2, point.position[2], kx);
                const Index tap = (kz * args.kernel_size[1] + ky) * args.kernel_size[2] + kx;
                if (x >= 0) visit(tap, z * strides[0] + y * strides[1] + x * strides[2]);
            }
        }
    }
}

CT_INLINE void unfold(const WindowArgs& args) {
    CT_KERNEL_LOOP(i, count_points(args, args.windows, args.channel_count)) {
        const Point point = unravel_point(args, args.windows, args.channel_count, i);
        const Element* image = get_plane<Element>(args.image, point);
        Element* column = get_address<Element>(args.windows, point);
        visit_pixels(args, point, [&](Index tap, Index offset) {
            column[tap * args.tap_stride] = offset < 0 ? Element() : image[offset];
        });
    }
}

CT_INLINE void fold(const WindowArgs& args) {
    CT_KERNEL_LOOP(i, count_points(args, args.image, args.channel_count)) {
        const Point point = unravel_point(args, args.image, args.channel_count, i);
        const Element* columns = get_plane<Element>(args.windows, point);
        T total = load_bias(args, point.group * args.channel_count + point.channel);
        visit_windows(args, point, [&](Index tap, Index offset) {
            total += cast<T>(columns[offset + tap * args.tap_stride]);
        });
        *get_address<Output>(args.image, point) = cast<Output>(total);
    }
}

// In the depthwise kernels, the image has one channel in each group, and its `channel_stride` is 0.

CT_INLINE void depthwise_forward(const WindowArgs& args) {
    CT_KERNEL_LOOP(i, count_points(args, args.windows, args.channel_count)) {
        const Point point = unravel_point(args, args.windows, args.channel_count, i);
        const Index channel = point.group * args.channel_count + point.channel;
        const Element* image = get_plane<Element>(args.image, point);
        const Element* weight = static_cast<const Element*>(args.weight) + channel * count_taps(args);
        T total = load_bias(args, channel);
        visit_pixels(args, point, [&](Index tap, Index offset) {
            if (offset >= 0) total += cast<T>(image[offset]) * cast<T>(weight[tap]);
        });
        *get_address<Output>(args.windows, point) = cast<Output>(total);
    }
}

CT_INLINE void depthwise_input_grad(const WindowArgs& args) {
    CT_KERNEL_LOOP(i, count_points(args, args.image, 1)) {
        const Point point = unravel_point(args, args.image, 1, i);
        const Index tap_count = count_taps(args);
        const Element* grad = get_plane<Element>(args.windows, point);
        const Element* weight = static_cast<const Element*>(args.weight) + point.group * args.channel_count * tap_count;
        T total = load_bias(args, point.group);
        visit_windows(args, point, [&](Index tap, Index offset) {
#pragma unroll 1
            for (int m = 0; m < args.channel_count; m++) {
                total += cast<T>(grad[offset + m * args.windows.channel_stride]) * cast<T>(weight[tap + m * tap_count]);
            }
        });
        *get_address<Output>(args.image, point) = cast<Output>(total);
    }
}

// A thread sums every split_count-th window for a few taps of one channel. A reduction then adds the splits.
CT_INLINE void depthwise_weight_grad(const WindowArgs& args) {
    const Index channel_count = args.group_count * args.channel_count, width = args.kernel_size[2];
    const Index segment_count = ceil_div(width, TAPS_PER_THREAD), *sizes = args.windows.size;
    CT_KERNEL_LOOP(i, channel_count * args.split_count * args.kernel_size[0] * args.kernel_size[1] * segment_count) {
        Index index = i, channel = args.is_channels_last ? extract_coordinate(index, channel_count) : 0;
        const Index split = extract_coordinate(index, args.split_count);
        if (!args.is_channels_last) channel = extract_coordinate(index, channel_count);
        const Index first_kx = extract_coordinate(index, segment_count) * TAPS_PER_THREAD;
        const Index ky = extract_coordinate(index, args.kernel_size[1]), kz = index;
        Point point = {0, channel / args.channel_count, channel % args.channel_count, {}};
        T sums[TAPS_PER_THREAD] = {};
        for (Index window = split; window < args.batch_size * sizes[0] * sizes[1] * sizes[2];
             window += args.split_count) {
            point.sample = window;
#pragma unroll
            for (int d = 2; d >= 0; d--) point.position[d] = extract_coordinate(point.sample, sizes[d]);
            const Index z = find_pixel(args, 0, point.position[0], kz), y = find_pixel(args, 1, point.position[1], ky);
            if ((z | y) < 0) continue;
            const T grad = cast<T>(*get_address<Element>(args.windows, point));
            const Element* row =
                get_plane<Element>(args.image, point) + z * args.image.strides[0] + y * args.image.strides[1];
#pragma unroll
            for (int j = 0; j < TAPS_PER_THREAD; j++) {
                const Index x = find_pixel(args, 2, point.position[2], first_kx + j);
                if (first_kx + j < width && x >= 0) sums[j] += grad * cast<T>(row[x * args.image.strides[2]]);
            }
        }
        const Index tap = channel * count_taps(args) + (kz * args.kernel_size[1] + ky) * width + first_kx;
#pragma unroll
        for (int j = 0; j < TAPS_PER_THREAD; j++) {
            if (first_kx + j < width) static_cast<T*>(args.weight)[(tap + j) * args.split_count + split] = sums[j];
        }
    }
}
#endif
