// Layer, RMS, group and batch normalization, and their gradients.
//
// Layer and RMS norm give each row to a group of threads. Group and batch norm run three kernels: one writes partial
// sums, one finishes them for each statistic, and one is element-wise. Their input is a batch of matrices, with either
// a channel in each row (planes) or, with IS_STRIDED, `columns_per_channel` columns for each channel.

struct NormParameter {  // a vector with the dtype of the input, or else its compute dtype
    void* data;  // null if absent
    bool has_compute_dtype;
};

struct NormArgs {
    void *out, *statistics;
    const void *input, *grad;
    NormParameter weight, bias, running_mean, running_var, grad_weight, grad_bias;
    void* partial_sums;  // pairs, indexed [matrix][chunk][channel][column of the channel]
    void* grad_means;  // for each statistic, the means of grad * weight and of its product with the standardized input
    ct::Index matrix_count, height, width, chunk_count, chunk_length;
    ct::Index channel_count, channels_per_group, columns_per_channel;
    ct::Index statistic_count, statistic_size;
    int group_size;
    bool is_centered, is_batch_norm, uses_running_stats;
    double eps, momentum;
};

#ifdef __CUDACC_RTC__
#include "rows.cuh"

template <int N>
CT_INLINE Vector<T, N> load_parameters(NormParameter parameter, Index index, T default_value) {
    Vector<T, N> values;
    if (!parameter.data) {
        CT_FOR_LANES(j, values) values[j] = default_value;
    } else if (sizeof(Element) == 2 && !parameter.has_compute_dtype) {
        values = load_vector<T, N>(static_cast<const Element*>(parameter.data) + index);
    } else {
        values = load_vector<T, N>(static_cast<const T*>(parameter.data) + index);
    }
    return values;
}

CT_INLINE T load_parameter(NormParameter parameter, Index index, T default_value = 0) {
    return load_parameters<1>(parameter, index, default_value)[0];
}

CT_INLINE void store_parameter(NormParameter parameter, Index index, double value) {
    if (!parameter.data) return;
    if (parameter.has_compute_dtype) static_cast<T*>(parameter.data)[index] = value;
    else static_cast<Element*>(parameter.data)[index] = cast<Element>(value);
}

struct Standardizer {
    T mean, scale;
    CT_INLINE T operator()(T x) const { return (x - mean) * scale; }
};

CT_INLINE Standardizer load_standardizer(const NormArgs& args, Index statistic) {
    const T* statistics = static_cast<const T*>(args.statistics);
    return {statistics[statistic], statistics[args.statistic_count + statistic]};
}

CT_INLINE void store_standardizer(const NormArgs& args, Index statistic, Standardizer standardizer) {
    T* statistics = static_cast<T*>(args.statistics);
    statistics[statistic] = standardizer.mean, statistics[args.statistic_count + statistic] = standardizer.scale;
}

// `weighted_grad` is grad * weight, and `means` is an element of `grad_means`.
CT_INLINE T compute_input_grad(T x, T weighted_grad, Standardizer standardize, SumPair<T> means) {
    return (weighted_grad - multiply_add(standardize(x), means.second, means.first)) * standardize.scale;
}

// The sums of deviations from some origin and of their squares. The scaled squares serve where the others overflow.
struct Moments {
    static constexpr T SCALE = sizeof(T) == 4 ? 0x1p-72 : 0x1p-520;
    T sum, squares, scaled_squares;

    CT_INLINE void add(T deviation) {
        const T scaled = deviation * SCALE;
        sum += deviation;
        squares = multiply_add(deviation, deviation, squares);
        scaled_squares = multiply_add(scaled, scaled, scaled_squares);
    }

    CT_INLINE Moments operator+(Moments other) const {
        return {sum + other.sum, squares + other.squares, scaled_squares + other.scaled_squares};
    }
};

// ---- Layer and RMS norm. `width` is a multiple of WIDTH.

CT_INLINE void layer_norm(const NormArgs& args) {
    const RowGroup group(args.group_size);
    const T count = args.width, eps = args.eps;
    group.for_each_item(args.height, [&](Index row_index, bool is_active) {
        Row<false, false> row(group, args.input, nullptr, row_index * args.width, is_active ? args.width : 0);
        T origin = 0;
        if (args.is_centered) {
            row.for_each([&](auto x, auto, Index, int) { CT_FOR_LANES(j, x) origin += x[j]; });
            origin = group.all_reduce(origin, Sum()) / count;
        }
        Moments moments = {};
        row.for_each([&](auto x, auto, Index, int) { CT_FOR_LANES(j, x) moments.add(x[j] - origin); });
        moments = group.all_reduce(moments, Sum());
        const bool is_scaled = is_infinite(moments.squares);
        const T scale = is_scaled ? Moments::SCALE : 1, offset = args.is_centered ? moments.sum / count : 0;
        const T mean_square = (is_scaled ? moments.scaled_squares : moments.squares) / count;
        const T variance = max_propagate_nan(mean_square - offset * scale * (offset * scale), T(0));
        const Standardizer standardize = {origin + offset, scale / sqrt(variance + eps * scale * scale)};
        if (is_active && group.rank == 0) store_standardizer(args, row_index, standardize);
        row.transform(args.out, [&](auto x, auto, Index position) {
            const auto weights = load_parameters<WIDTH>(args.weight, position, 1);
            const auto biases = load_parameters<WIDTH>(args.bias, position, -0.0);
            CT_FOR_LANES(j, x) x[j] = multiply_add(standardize(x[j]), weights[j], biases[j]);
            return x;
        });
    });
}

// Each block also writes one chunk of partial sums for the parameters' gradients. They stay in registers until the end
// if a row does. Otherwise the block is one group, and each thread adds to its own elements of the chunk.
CT_INLINE void layer_norm_backward(const NormArgs& args) {
    const RowGroup group(args.group_size);
    const bool is_resident = args.width <= group.size * VECTOR_COUNT * WIDTH;
    SumPair<T>* partial_sums = static_cast<SumPair<T>*>(args.partial_sums) + blockIdx.x * args.width;
    SumPair<T> column_sums[VECTOR_COUNT][WIDTH] = {};
    group.for_each_item(args.height, [&](Index row_index, bool is_active) {
        Row<true, false> row(group, args.input, args.grad, row_index * args.width, is_active ? args.width : 0);
        const Standardizer standardize = load_standardizer(args, row_index);
        SumPair<T> sums = {};
        row.for_each([&](auto x, auto g, Index position, int slot) {
            const auto weights = load_parameters<WIDTH>(args.weight, position, 1);
            Vector<SumPair<T>, WIDTH> terms;
            CT_FOR_LANES(j, x) {
                const T standardized = standardize(x[j]), weighted = g[j] * weights[j];
                terms[j] = {g[j], g[j] * standardized};
                column_sums[slot][j] = column_sums[slot][j] + terms[j];
                sums = {sums.first + weighted, multiply_add(weighted, standardized, sums.second)};
            }
            if (is_resident || !args.partial_sums) return;
            auto& stored = *reinterpret_cast<decltype(terms)*>(partial_sums + position);
            if (row_index >= gridDim.x) {
                const auto previous = stored;
                CT_FOR_LANES(j, x) terms[j] = terms[j] + previous[j];
            }
            stored = terms;
        });
        if (!args.out) return;
        sums = group.all_reduce(sums, Sum());
        const SumPair<T> means = {args.is_centered ? sums.first / args.width : 0, sums.second / args.width};
        row.transform(args.out, [&](auto x, auto g, Index position) {
            const auto weights = load_parameters<WIDTH>(args.weight, position, 1);
            CT_FOR_LANES(j, x) x[j] = compute_input_grad(x[j], g[j] * weights[j], standardize, means);
            return x;
        });
    });
    if (!is_resident || !args.partial_sums) return;
#pragma unroll
    for (int k = 0; k < VECTOR_COUNT; k++) {
        const int position = (k * group.size + group.rank) * WIDTH;
        Vector<SumPair<T>, WIDTH> totals;
        CT_FOR_LANES(j, totals) totals[j] = interleaved_all_reduce(column_sums[k][j], Sum(), group.size);
        if (group.index != 0 || position >= args.width) continue;
        *reinterpret_cast<decltype(totals)*>(partial_sums + position) = totals;
    }
}

// ---- Group and batch norm

// The lanes of a vector are in one channel for planes, and in columns of their own otherwise.
constexpr int CELL_COUNT = IS_STRIDED ? WIDTH : 1;
CT_INLINE int get_cell(int lane) { return IS_STRIDED ? lane : 0; }

CT_INLINE Index divide(Index a, Index b) { return (a | b) >> 32 ? a / b : uint32_t(a) / uint32_t(b); }

// One chunk of a plane, or of a vector of columns.
struct Strip {
    Index start, length, matrix, first_cell, first_partial;

    CT_INLINE Strip(const NormArgs& args, Index index, bool is_active) {
        const Index cell_count = IS_STRIDED ? args.width : args.height, strips_per_chunk = cell_count / CELL_COUNT;
        const Index matrix_chunk = divide(index, strips_per_chunk);
        matrix = divide(matrix_chunk, args.chunk_count);
        first_cell = (index - matrix_chunk * strips_per_chunk) * CELL_COUNT, first_partial = index * CELL_COUNT;
        const Index position = (matrix_chunk - matrix * args.chunk_count) * args.chunk_length;
        const Index row = IS_STRIDED ? position : first_cell, column = IS_STRIDED ? first_cell : position;
        start = (matrix * args.height + row) * args.width + column;
        length = is_active ? min_index((IS_STRIDED ? args.height : args.width) - position, args.chunk_length) : 0;
    }

    CT_INLINE Index get_channel(const NormArgs& args, int cell) const {
        return args.columns_per_channel == 1 ? first_cell + cell : divide(first_cell + cell, args.columns_per_channel);
    }

    CT_INLINE Index get_statistic(const NormArgs& args, int cell) const {
        const Index channel = get_channel(args, cell);
        return args.is_batch_norm ? channel : divide(matrix * args.channel_count + channel, args.channels_per_group);
    }

    template <class V>
    CT_INLINE void store_partial_sums(const NormArgs& args, int cell, SumPair<V> sums) const {
        if (length) static_cast<SumPair<V>*>(args.partial_sums)[first_partial + cell] = sums;
    }
};

// Call `function(group, strip, row)` in every thread. Surplus groups get a strip of length 0.
template <bool HAS_GRAD, class Function>
CT_INLINE void for_each_strip(const NormArgs& args, Function function) {
    const RowGroup group(args.group_size);
    const Index count = args.matrix_count * args.chunk_count * (IS_STRIDED ? args.width / WIDTH : args.height);
    group.for_each_item(count, [&](Index index, bool is_active) {
        const Strip strip(args, index, is_active);
        Row<HAS_GRAD> row(group, args.input, args.grad, strip.start, strip.length, args.width);
        function(group, strip, row);
    });
}

// Partial sums are about the first element of their statistic, so that they can simply be added.
CT_INLINE double load_common_origin(const NormArgs& args, Index statistic) {
    const Index first_channel = statistic * args.channels_per_group, matrix = divide(first_channel, args.channel_count);
    const Index channel_step = IS_STRIDED ? args.columns_per_channel : args.width;
    const Index offset = (first_channel - matrix * args.channel_count) * channel_step;
    return cast<T>(static_cast<const Element*>(args.input)[matrix * args.height * args.width + offset]);
}

// A thread sums about its own first element, which bounds the cancellation by its few elements.
CT_INLINE void sum_moments(const NormArgs& args) {
    for_each_strip<false>(args, [&](RowGroup group, const Strip& strip, auto& row) {
        Moments moments[CELL_COUNT] = {};
        Vector<T, CELL_COUNT> origins = {};
        int count = 0;
        row.for_each([&](auto x, auto, Index, int) {
            CT_FOR_LANES(cell, origins) origins[cell] = count ? origins[cell] : x[cell];
            CT_FOR_LANES(j, x) moments[get_cell(j)].add(x[j] - origins[get_cell(j)]);
            count += lane_count<decltype(x)> / CELL_COUNT;
        });
        CT_FOR_LANES(cell, origins) {
            const Moments own = moments[cell];
            const double shift = count ? origins[cell] - load_common_origin(args, strip.get_statistic(args, cell)) : 0;
            constexpr double INVERSE_SCALE = 1.0 / Moments::SCALE;
            const double squares =
                is_infinite(own.squares) ? own.scaled_squares * INVERSE_SCALE * INVERSE_SCALE : own.squares;
            const double sum = own.sum + count * shift;
            const auto totals = group.all_reduce(SumPair<double>{sum, squares + shift * (own.sum + sum)}, Sum());
            if (group.rank == 0) strip.store_partial_sums(args, cell, totals);
        }
    });
}

CT_INLINE void sum_grads(const NormArgs& args) {
    for_each_strip<true>(args, [&](RowGroup group, const Strip& strip, auto& row) {
        Standardizer standardizers[CELL_COUNT];
        Vector<SumPair<T>, CELL_COUNT> sums = {};
        CT_FOR_LANES(cell, sums) standardizers[cell] = load_standardizer(args, strip.get_statistic(args, cell));
        row.for_each([&](auto x, auto g, Index, int) {
            CT_FOR_LANES(j, x) {
                SumPair<T>& own = sums[get_cell(j)];
                own = {own.first + g[j], multiply_add(g[j], standardizers[get_cell(j)](x[j]), own.second)};
            }
        });
        CT_FOR_LANES(cell, sums) {
            const SumPair<T> totals = group.all_reduce(sums[cell], Sum());
            if (group.rank == 0) strip.store_partial_sums(args, cell, totals);
        }
    });
}

// Add up the partial sums of `channel_count` channels, in one matrix or, if `matrix` is negative, in all of them.
// The groups of threads are interleaved whatever the layout of the input.
template <class V>
CT_INLINE SumPair<double> add_partial_sums(const NormArgs& args, Index matrix, Index first_channel, Index channel_count,
                                           NormParameter weight) {
    const int stride = blockDim.x / args.group_size;
    const Index run_length = channel_count * args.columns_per_channel;
    const Index pitch = args.channel_count * args.columns_per_channel;
    const Index count = (matrix < 0 ? args.matrix_count : 1) * args.chunk_count * run_length;
    const SumPair<V>* partial_sums = static_cast<const SumPair<V>*>(args.partial_sums)
        + (matrix < 0 ? 0 : matrix * args.chunk_count * pitch) + first_channel * args.columns_per_channel;
    SumPair<double> totals = {};
#pragma unroll 4
    for (Index i = threadIdx.x / stride; i < count; i += args.group_size) {
        const Index chunk = run_length == 1 ? i : divide(i, run_length), column = i - chunk * run_length;
        const SumPair<V> sums = partial_sums[chunk * pitch + column];
        // Only group norm has several channels, and then each has one column.
        const double factor = load_parameter(weight, first_channel + (channel_count > 1 ? column : 0), 1);
        totals = totals + SumPair<double>{sums.first * factor, sums.second * factor};
    }
    return interleaved_all_reduce(totals, Sum(), stride);
}

// Call `function(item, is_writer)` in every thread of interleaved groups. Surplus groups repeat the last item.
template <class Function>
CT_INLINE void for_each_total(const NormArgs& args, Index count, Function function) {
    const int stride = blockDim.x / args.group_size;
    for (Index first = Index(blockIdx.x) * stride; first < count; first += Index(gridDim.x) * stride) {
        const Index item = first + threadIdx.x % stride;
        function(min_index(item, count - 1), item < count && threadIdx.x < stride);
    }
}

CT_INLINE void finish_moments(const NormArgs& args) {
    for_each_total(args, args.statistic_count, [&](Index statistic, bool is_writer) {
        const Index first_channel = statistic * args.channels_per_group, matrix = first_channel / args.channel_count;
        const auto sums = add_partial_sums<double>(args, args.is_batch_norm ? -1 : matrix,
                                                   first_channel % args.channel_count, args.channels_per_group, {});
        if (!is_writer) return;
        const double count = args.statistic_size, offset = sums.first / count, momentum = args.momentum;
        const double mean = load_common_origin(args, statistic) + offset;
        const double variance = max_propagate_nan(sums.second / count - offset * offset, 0.0);
        const double mean_square = args.is_centered ? variance : variance + mean * mean;
        store_standardizer(args, statistic, {T(args.is_centered ? mean : 0), T(1 / sqrt(mean_square + args.eps))});
        store_parameter(args.running_mean, statistic,
                        (1 - momentum) * load_parameter(args.running_mean, statistic) + momentum * mean);
        store_parameter(args.running_var, statistic, (1 - momentum) * load_parameter(args.running_var, statistic)
                        + momentum * variance * (count / (count - 1)));
    });
}

// The items are the channels, for the parameters' gradients, and then the statistics if there are `grad_means`.
CT_INLINE void finish_grads(const NormArgs& args) {
    const Index count = args.channel_count + (args.grad_means ? args.statistic_count : 0);
    for_each_total(args, count, [&](Index item, bool is_writer) {
        const bool is_channel = item < args.channel_count;
        const Index statistic = item - args.channel_count;
        const Index first_channel = is_channel ? item : statistic * args.channels_per_group;
        const Index matrix = is_channel || args.is_batch_norm ? -1 : first_channel / args.channel_count;
        const auto sums = add_partial_sums<T>(args, matrix, first_channel % args.channel_count,
                                              is_channel ? 1 : args.channels_per_group,
                                              is_channel ? NormParameter() : args.weight);
        if (is_writer && is_channel) {
            store_parameter(args.grad_bias, item, sums.first);
            store_parameter(args.grad_weight, item, sums.second);
        } else if (is_writer) {
            const T grad_mean = args.is_centered ? T(sums.first / args.statistic_size) : 0;
            static_cast<SumPair<T>*>(args.grad_means)[statistic] = {grad_mean, T(sums.second / args.statistic_size)};
        }
    });
}

CT_INLINE void load_running_stats(const NormArgs& args) {
    CT_KERNEL_LOOP(channel, args.channel_count) {
        const T scale = 1 / sqrt(load_parameter(args.running_var, channel) + args.eps);
        store_standardizer(args, channel, {load_parameter(args.running_mean, channel), scale});
    }
}

CT_INLINE void normalize_channels(const NormArgs& args) {
    for_each_strip<false>(args, [&](RowGroup, const Strip& strip, auto& row) {
        Vector<T, CELL_COUNT> means, scales, biases;
        CT_FOR_LANES(cell, means) {
            const Standardizer standardizer = load_standardizer(args, strip.get_statistic(args, cell));
            means[cell] = standardizer.mean;
            scales[cell] = standardizer.scale * load_parameter(args.weight, strip.get_channel(args, cell), 1);
            biases[cell] = load_parameter(args.bias, strip.get_channel(args, cell), -0.0);
        }
        row.transform(args.out, [&](auto x, auto, Index) {
            CT_FOR_LANES(j, x) x[j] = multiply_add(x[j] - means[get_cell(j)], scales[get_cell(j)], biases[get_cell(j)]);
            return x;
        });
    });
}

CT_INLINE void normalize_channels_backward(const NormArgs& args) {
    for_each_strip<true>(args, [&](RowGroup, const Strip& strip, auto& row) {
        Standardizer standardizers[CELL_COUNT];
        SumPair<T> means[CELL_COUNT] = {};
        Vector<T, CELL_COUNT> weights;
        CT_FOR_LANES(cell, weights) {
            const Index statistic = strip.get_statistic(args, cell);
            standardizers[cell] = load_standardizer(args, statistic);
            weights[cell] = load_parameter(args.weight, strip.get_channel(args, cell), 1);
            if (!args.uses_running_stats) means[cell] = static_cast<const SumPair<T>*>(args.grad_means)[statistic];
        }
        row.transform(args.out, [&](auto x, auto g, Index) {
            CT_FOR_LANES(j, x) {
                const int cell = get_cell(j);
                const T weighted = g[j] * weights[cell];
                g[j] = args.uses_running_stats ? weighted * standardizers[cell].scale
                                               : compute_input_grad(x[j], weighted, standardizers[cell], means[cell]);
            }
            return g;
        });
    });
}
#endif
