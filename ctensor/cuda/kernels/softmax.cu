// Softmax, log-softmax and cross entropy, and their gradients, along the middle dimension of [outer, length, inner].
// A group of threads takes each of the outer * inner samples.

struct SoftmaxArgs {
    void* out;
    const void *input, *grad;
    ct::Index sample_count, length, inner;
    int group_size;
    // The rest is for cross entropy. _kernels/softmax.pxd describes the arrays.
    void* statistics;
    const ct::Index* target;
    const void* weight;
    void* block_totals;  // a loss and a weight for each block, as float64; null without a reduction
    int block_count;
    bool is_reduced, is_mean, loss_has_compute_dtype;
    ct::Index ignore_index;
    double label_smoothing;
    ct::ErrorReporter errors;
};

#ifdef __CUDACC_RTC__
#include "rows.cuh"

constexpr int MIN_BLOCKS = BLOCK_THREADS == 256 && sizeof(T) == 4 ? 3 : 0;  // cross_entropy needs 80 registers

// The error of the hardware's approximation is far below that of rounding to 16 bits.
CT_INLINE T exponentiate(T x) {
    if constexpr (sizeof(Element) == 2) return __expf(x);
    else return ::exp(x);
}

CT_INLINE T multiply_weight(T value, T weight) { return weight == 0 ? 0 : value * weight; }

// The online log-sum-exp: the sum of exp(x - maximum), rescaled whenever the maximum grows.
struct ExponentialSum {
    // A finite start, so that leading values of -infinity give no NaN.
    T maximum = sizeof(T) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023, sum = 0;

    template <class Values>
    CT_INLINE void add(Values x) {
        T new_maximum = maximum, added = 0;
        CT_FOR_LANES(j, x) new_maximum = x[j] > new_maximum ? x[j] : new_maximum;
        CT_FOR_LANES(j, x) added += exponentiate(x[j] - new_maximum);
        sum = sum * exponentiate(maximum - new_maximum) + added;
        maximum = new_maximum;
    }

    CT_INLINE void all_reduce(RowGroup group) {
        const T row_maximum = group.all_reduce(maximum, [](T a, T b) { return a > b ? a : b; });
        sum = group.all_reduce(sum * exponentiate(maximum - row_maximum), Sum());
        maximum = row_maximum;
    }
};

template <bool HAS_GRAD>
CT_INLINE Row<HAS_GRAD> get_sample(const SoftmaxArgs& args, RowGroup group, Index sample, bool is_active) {
    const Index outer = IS_STRIDED ? sample / args.inner : sample;
    const Index start = IS_STRIDED ? outer * (args.length - 1) * args.inner + sample : sample * args.length;
    return {group, args.input, args.grad, start, is_active ? args.length : 0, args.inner};
}

template <bool IS_LOG>
CT_INLINE void compute_softmax(const SoftmaxArgs& args) {
    const RowGroup group(args.group_size);
    group.for_each_item(args.sample_count, [&](Index sample, bool is_active) {
        auto row = get_sample<false>(args, group, sample, is_active);
        ExponentialSum total;
        row.for_each([&](auto x, auto, Index, int) { total.add(x); });
        total.all_reduce(group);
        const T normalizer = IS_LOG ? log(total.sum) : 1 / total.sum;
        row.transform(args.out, [&](auto x, auto, Index) {
            CT_FOR_LANES(j, x) {
                x[j] -= total.maximum;
                x[j] = IS_LOG ? x[j] - normalizer : exponentiate(x[j]) * normalizer;
            }
            return x;
        });
    });
}

template <bool IS_LOG, bool IS_FROM_LOGITS>
CT_INLINE void compute_softmax_grad(const SoftmaxArgs& args) {
    const RowGroup group(args.group_size);
    group.for_each_item(args.sample_count, [&](Index sample, bool is_active) {
        auto row = get_sample<true>(args, group, sample, is_active);
        ExponentialSum total;
        T grad_sum = 0;
        row.for_each([&](auto x, auto g, Index, int) {
            T added = 0;
            CT_FOR_LANES(j, x) added += IS_LOG ? g[j] : g[j] * x[j];
            grad_sum += added;
            if constexpr (IS_FROM_LOGITS) total.add(x);
        });
        grad_sum = group.all_reduce(grad_sum, Sum());
        if constexpr (IS_FROM_LOGITS) total.all_reduce(group);
        const T shift = IS_FROM_LOGITS ? total.maximum : 0;
        const T scale = IS_FROM_LOGITS ? multiply_weight(1 / total.sum, grad_sum) : grad_sum;
        row.transform(args.out, [&](auto x, auto g, Index) {
            CT_FOR_LANES(j, x) {
                g[j] = IS_LOG ? g[j] - multiply_weight(exponentiate(x[j] - shift), scale) : x[j] * (g[j] - grad_sum);
            }
            return g;
        });
    });
}

CT_INLINE void softmax(const SoftmaxArgs& args) { compute_softmax<false>(args); }
CT_INLINE void log_softmax(const SoftmaxArgs& args) { compute_softmax<true>(args); }
CT_INLINE void softmax_backward(const SoftmaxArgs& args) { compute_softmax_grad<false, false>(args); }
CT_INLINE void log_softmax_backward(const SoftmaxArgs& args) { compute_softmax_grad<true, false>(args); }
CT_INLINE void log_softmax_backward_from_logits(const SoftmaxArgs& args) { compute_softmax_grad<true, true>(args); }

CT_INLINE T get_class_weight(const SoftmaxArgs& args, Index index) {
    return args.weight ? static_cast<const T*>(args.weight)[index] : 1;
}

// Every thread of the block must call this. Only label smoothing needs the result.
CT_INLINE T sum_class_weights(const SoftmaxArgs& args) {
    if (!args.weight || args.label_smoothing == 0) return args.length;
    T total = 0;
    for (Index i = threadIdx.x; i < args.length; i += blockDim.x) total += get_class_weight(args, i);
    return block_all_reduce(total, Sum());
}

CT_INLINE void store_loss(const SoftmaxArgs& args, Index index, T loss) {
    if (args.loss_has_compute_dtype) static_cast<T*>(args.out)[index] = loss;
    else static_cast<Element*>(args.out)[index] = cast<Element>(loss);
}

CT_INLINE void cross_entropy(const SoftmaxArgs& args) {
    const RowGroup group(args.group_size);
    const T smoothing = args.label_smoothing, class_weight_sum = sum_class_weights(args);
    T* statistics = static_cast<T*>(args.statistics);
    SumPair<double> totals = {};
    group.for_each_item(args.sample_count, [&](Index sample, bool is_active) {
        const Index target = args.target[sample];
        const bool is_counted =
            is_active && target != args.ignore_index && check_index(args.errors, target, args.length);
        auto row = get_sample<false>(args, group, sample, is_counted);
        const T target_logit = is_counted ? cast<T>(row.input[target * row.stride]) : 0;
        const T origin = is_infinite(target_logit) ? 0 : target_logit;  // the maximum is not known yet
        ExponentialSum total;
        T logit_sum = 0;
        row.for_each([&](auto x, auto, Index position, int) {
            total.add(x);
            if (smoothing == 0) return;
            T added = 0;
            CT_FOR_LANES(j, x) added += multiply_weight(x[j] - origin, get_class_weight(args, position + j));
            logit_sum += added;
        });
        total.all_reduce(group);
        if (smoothing != 0) logit_sum = group.all_reduce(logit_sum, Sum());
        if (!is_active || group.rank != 0) return;
        T loss = 0;
        if (is_counted) {
            const T log_sum = log(total.sum), weight = get_class_weight(args, target);
            loss = multiply_weight(total.maximum - target_logit + log_sum, weight * (1 - smoothing));
            if (smoothing != 0) {
                const T uniform_loss = multiply_weight(total.maximum - origin + log_sum, class_weight_sum) - logit_sum;
                loss += smoothing / args.length * uniform_loss;
            }
            totals = totals + SumPair<double>{loss, weight};
        }
        statistics[sample] = total.maximum, statistics[args.sample_count + sample] = total.sum;
        if (!args.is_reduced) store_loss(args, sample, loss);
    });
    if (!args.is_reduced) return;
    totals = block_all_reduce(totals, Sum());
    if (threadIdx.x == 0) static_cast<SumPair<double>*>(args.block_totals)[blockIdx.x] = totals;
}

// One block runs this.
CT_INLINE void reduce_losses(const SoftmaxArgs& args) {
    SumPair<double> totals = {};
    for (int i = threadIdx.x; i < args.block_count; i += blockDim.x) {
        totals = totals + static_cast<const SumPair<double>*>(args.block_totals)[i];
    }
    totals = block_all_reduce(totals, Sum());
    if (threadIdx.x != 0) return;
    static_cast<T*>(args.statistics)[2 * args.sample_count] = totals.second;
    store_loss(args, 0, args.is_mean ? totals.first / totals.second : totals.first);
}

CT_INLINE void cross_entropy_backward(const SoftmaxArgs& args) {
    const RowGroup group(args.group_size);
    const T smoothing = args.label_smoothing, class_smoothing = smoothing / args.length;
    const T class_weight_sum = sum_class_weights(args), *statistics = static_cast<const T*>(args.statistics);
    group.for_each_item(args.sample_count, [&](Index sample, bool is_active) {
        const Index target = args.target[sample];
        const T maximum = statistics[sample];
        T scale = 0, uniform_term = 0, target_term = 0;
        if (target != args.ignore_index && uint64_t(target) < uint64_t(args.length)) {
            const Index index = args.is_reduced ? 0 : sample;
            T grad = args.loss_has_compute_dtype ? static_cast<const T*>(args.grad)[index]
                                                 : cast<T>(static_cast<const Element*>(args.grad)[index]);
            if (args.is_mean) grad /= statistics[2 * args.sample_count];
            const T target_weight = get_class_weight(args, target) * (1 - smoothing);
            scale = multiply_weight(grad / statistics[args.sample_count + sample],
                                    target_weight + class_smoothing * class_weight_sum);
            uniform_term = grad * class_smoothing, target_term = multiply_weight(grad, target_weight);
        }
        get_sample<false>(args, group, sample, is_active).transform(args.out, [&](auto x, auto, Index position) {
            const int target_lane = uint64_t(target - position) < WIDTH ? target - position : -1;
            CT_FOR_LANES(j, x) {
                x[j] = multiply_weight(exponentiate(x[j] - maximum), scale) - (j == target_lane ? target_term : 0);
            }
            if (smoothing == 0) return x;
            CT_FOR_LANES(j, x) x[j] -= multiply_weight(uniform_term, get_class_weight(args, position + j));
            return x;
        });
    });
}
#endif
