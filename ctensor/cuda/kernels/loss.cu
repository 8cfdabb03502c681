// The CTC loss and the multi-class margin losses, as _kernels/loss.pxd describes them. No kernel uses atomics.

struct CtcArgs {
    void *losses, *log_alpha;
    void* log_beta;  // as `log_alpha` for reversed frames and labels, without each frame's own emission
    void* grad_input;
    const void *log_probs, *grad;
    const Index *labels, *samples;
    Index time_count, batch_size, class_count, blank, state_count, time_stride, batch_stride;
};

struct MarginArgs {
    void *losses, *derivatives;
    const void* scores;
    const Index* targets;
    Index row_count, class_count;
    double margin;
    bool is_squared, is_multilabel;
    ErrorReporter errors;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

// The frames and labels of one sample, which `is_reversed` numbers from the end.
struct CtcSequence {
    const CtcArgs& args;
    Index sample;
    bool is_reversed;

    CT_INLINE Index get_input_length() const { return args.samples[3 * sample]; }
    CT_INLINE Index get_target_length() const { return args.samples[3 * sample + 1]; }

    CT_INLINE Index get_label(Index j) const {
        const Index label = args.labels[args.samples[3 * sample + 2] + (is_reversed ? get_target_length() - 1 - j : j)];
        return uint64_t(label) < uint64_t(args.class_count) ? label : args.blank;
    }

    CT_INLINE T get_emission(Index t, Index label) const {
        const Index frame = is_reversed ? get_input_length() - 1 - t : t;
        return static_cast<const T*>(args.log_probs)[frame * args.time_stride + sample * args.batch_stride + label];
    }

    // The blank states of frame `t`, which the label states follow.
    CT_INLINE T* get_states(Index t) const {
        T* states = static_cast<T*>(is_reversed ? args.log_beta : args.log_alpha);
        return states + (sample * args.time_count + t) * 2 * args.state_count;
    }

    // Return a state after the emission of frame `t`. Every path starts in the first blank, at t = -1.
    CT_INLINE T read_state(Index t, Index j, bool is_label) const {
        if (t < 0 || j < 0) return j == 0 && !is_label ? T(0) : T(-INFINITY);
        const T value = get_states(t)[is_label * args.state_count + j];
        return is_reversed ? value + get_emission(t, is_label ? get_label(j) : args.blank) : value;
    }

    CT_INLINE T sum_paths_to_blank(Index t, Index j) const {
        return log_add_exp(read_state(t - 1, j, false), read_state(t - 1, j - 1, true));
    }
};

// One block runs the recursion of each sample, with a barrier after each frame.
CT_INLINE void run_ctc_recursion(const CtcArgs& args) {
    const bool is_reversed = args.log_beta != nullptr;
    for (Index sample = blockIdx.x; sample < args.batch_size; sample += gridDim.x) {
        const CtcSequence sequence = {args, sample, is_reversed};
        const Index input_length = sequence.get_input_length(), target_length = sequence.get_target_length();
        for (Index t = 0; t < input_length; t++) {
            T* states = sequence.get_states(t);
            for (Index j = threadIdx.x; j <= target_length; j += blockDim.x) {
                const T blank_state = sequence.sum_paths_to_blank(t, j);
                states[j] = is_reversed ? blank_state : blank_state + sequence.get_emission(t, args.blank);
                if (j == target_length) continue;
                const Index label = sequence.get_label(j);
                const bool is_repeat = j > 0 && label == sequence.get_label(j - 1);
                T label_state = log_add_exp(sequence.read_state(t - 1, j, true),
                                            is_repeat ? sequence.read_state(t - 1, j, false) : blank_state);
                if (!is_reversed) label_state += sequence.get_emission(t, label);
                states[args.state_count + j] = label_state;
            }
            __syncthreads();
        }
        if (!is_reversed && threadIdx.x == 0) {
            static_cast<T*>(args.losses)[sample] = -sequence.sum_paths_to_blank(input_length, target_length);
        }
    }
}

// Return the factor of a frame's gradient: 0 if it has none, and NaN if the loss is not finite.
CT_INLINE T get_ctc_scale(const CtcArgs& args, Index t, Index sample) {
    const T scale = static_cast<const T*>(args.grad)[sample];
    if (t >= args.samples[3 * sample] || scale == 0) return 0;
    return static_cast<const T*>(args.losses)[sample] < T(INFINITY) ? scale : T(INFINITY) - T(INFINITY);
}

CT_INLINE void write_ctc_probabilities(const CtcArgs& args) {
    CT_KERNEL_LOOP(i, args.time_count * args.batch_size * args.class_count) {
        const Index frame = i / args.class_count, t = frame / args.batch_size, sample = frame % args.batch_size;
        const T scale = get_ctc_scale(args, t, sample);
        const CtcSequence sequence = {args, sample, false};
        static_cast<T*>(args.grad_input)[i] =
            scale == 0 ? T(0) : exp(sequence.get_emission(t, i % args.class_count)) * scale;
    }
}

CT_INLINE void subtract_ctc_posteriors(const CtcArgs& args) {
    CT_KERNEL_LOOP(frame, args.time_count * args.batch_size) {
        const Index t = frame / args.batch_size, sample = frame % args.batch_size;
        const T scale = get_ctc_scale(args, t, sample), loss = static_cast<const T*>(args.losses)[sample];
        if (scale == 0) continue;
        const CtcSequence forward = {args, sample, false}, backward = {args, sample, true};
        const Index length = forward.get_target_length();
        const T *alpha = forward.get_states(t), *beta = backward.get_states(forward.get_input_length() - 1 - t);
        T* out = static_cast<T*>(args.grad_input) + frame * args.class_count;
        T blank_posterior = exp(alpha[length] + beta[0] + loss);
        for (Index j = 0; j < length; j++) {
            blank_posterior += exp(alpha[j] + beta[length - j] + loss);
            const T log_posterior = alpha[args.state_count + j] + beta[args.state_count + length - 1 - j] + loss;
            out[forward.get_label(j)] -= exp(log_posterior) * scale;
        }
        out[args.blank] -= blank_posterior * scale;
    }
}

// One block takes each row. A target's derivative starts as -0 and only decreases, so its sign bit marks it.
CT_INLINE void compute_margin_losses(const MarginArgs& args) {
    __shared__ Index listed_count;
    const Index target_count = args.is_multilabel ? args.class_count : 1;
    for (Index row = blockIdx.x; row < args.row_count; row += gridDim.x) {
        const T* scores = static_cast<const T*>(args.scores) + row * args.class_count;
        const Index* targets = args.targets + row * target_count;
        T* derivatives = static_cast<T*>(args.derivatives) + row * args.class_count;
        for (Index c = threadIdx.x; c < args.class_count; c += blockDim.x) derivatives[c] = 0;
        __syncthreads();
        if (threadIdx.x == 0) {
            Index count = 0;
            for (; count < target_count && !(args.is_multilabel && targets[count] == -1); count++) {
                if (!check_index(args.errors, targets[count], args.class_count)) break;
                derivatives[targets[count]] = -T(0);
            }
            listed_count = count;
        }
        __syncthreads();
        T loss = 0;
        for (Index i = 0; i < listed_count; i++) {
            const Index target = targets[i];
            const T threshold = scores[target] - T(args.margin);
            T derivative_sum = 0;
            for (Index c = threadIdx.x; c < args.class_count; c += blockDim.x) {
                const T violation = scores[c] - threshold, derivative = args.is_squared ? 2 * violation : 1;
                if (std::copysign(T(1), derivatives[c]) < 0 || !(violation > 0)) continue;
                loss += args.is_squared ? violation * violation : violation;
                derivative_sum += derivative, derivatives[c] += derivative;
            }
            derivative_sum = block_all_reduce(derivative_sum, Sum());
            if (threadIdx.x == target % blockDim.x) derivatives[target] -= derivative_sum;
        }
        loss = block_all_reduce(loss, Sum());
        if (threadIdx.x == 0) static_cast<T*>(args.losses)[row] = loss;
    }
}
#endif
