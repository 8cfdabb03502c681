// The element-wise part of a recurrent time step, with a thread for each hidden unit of each sequence.
// CT_FORWARD_EQUATIONS and CT_BACKWARD_EQUATIONS come from _spec/recurrent_cells.py.

// Each pointer is to the step's first row, and is named as the operands in _kernels/recurrent.pxd are.
struct RecurrentStepArgs {
    const void* hidden_terms;
    const void* bias_hh;
    void* gates;
    void* sequence;
    void* hidden;
    void* cell;
    void* previous_hidden;
    void* auxiliary;
    void* grad_input_terms;
    void* grad_hidden_terms;
    void* unprojected;
    void* grad_projected;
    void* next_operand;  // with reduced-precision weights, receives the next product's left operand in their dtype
    Index row_count, width, sequence_pitch;
    bool is_saving;
};

#ifdef __CUDACC_RTC__
CT_INLINE T relu(T x) { return x < 0 ? T(0) : x; }
CT_INLINE T zero_where_zero(T x, T condition) { return condition == 0 ? T(0) : x; }
CT_INLINE T& get_element(const void* data, Index index) { return static_cast<T*>(const_cast<void*>(data))[index]; }

CT_INLINE T& get_sequence_element(const RecurrentStepArgs& args, Index i) {
    return get_element(args.sequence, i / args.width * args.sequence_pitch + i % args.width);
}

CT_INLINE Index get_gate_index(const RecurrentStepArgs& args, Index i, int gate) {
    return i + (i / args.width * (GATE_COUNT - 1) + gate) * args.width;
}

CT_INLINE void store_next_operand(const RecurrentStepArgs& args, Index i, T value) {
    if constexpr (!std::is_same_v<Weight, T>) static_cast<Weight*>(args.next_operand)[i] = cast<Weight>(value);
}

CT_INLINE void round_initial_hidden(const RecurrentStepArgs& args) {
    CT_KERNEL_LOOP(i, args.row_count * args.width) store_next_operand(args, i, get_element(args.hidden, i));
}

CT_INLINE void replace_hidden(const RecurrentStepArgs& args, Index i, T output) {
    if (args.is_saving) get_element(args.previous_hidden, i) = get_element(args.hidden, i);
    get_element(args.hidden, i) = output;
}

// With a projection, `hidden` is null, and `sequence` receives the projection's input.
CT_INLINE void run_cells(const RecurrentStepArgs& args) {
    CT_KERNEL_LOOP(i, args.row_count * args.width) {
        T x[GATE_COUNT], h[GATE_COUNT], gate[GATE_COUNT], output, cell = 0, auxiliary = 0;
#pragma unroll
        for (int g = 0; g < GATE_COUNT; g++) {
            x[g] = get_element(args.gates, get_gate_index(args, i, g));
            h[g] = get_element(args.hidden_terms, get_gate_index(args, i, g));
            if (args.bias_hh) h[g] += get_element(args.bias_hh, g * args.width + i % args.width);
        }
        [[maybe_unused]] const T previous_hidden = IS_INTERPOLATING ? get_element(args.hidden, i) : T(0);
        [[maybe_unused]] const T previous_cell = HAS_CELL_STATE ? get_element(args.cell, i) : T(0);
        CT_FORWARD_EQUATIONS
        get_sequence_element(args, i) = output;
        store_next_operand(args, i, output);
        if (HAS_CELL_STATE) get_element(args.cell, i) = cell;
        if (args.hidden) replace_hidden(args, i, output);
        if (!args.is_saving) continue;
        if (args.auxiliary) get_element(args.auxiliary, i) = auxiliary;
#pragma unroll
        for (int g = 0; g < GATE_COUNT; g++) get_element(args.gates, get_gate_index(args, i, g)) = gate[g];
    }
}

// With a projection, `hidden` is the gradient of its input, and `sequence` is null.
CT_INLINE void differentiate_cells(const RecurrentStepArgs& args) {
    CT_KERNEL_LOOP(i, args.row_count * args.width) {
        T gate[GATE_COUNT], grad_x[GATE_COUNT], grad_h[GATE_COUNT] = {};
        T output = 0, grad_previous_cell = 0, grad_previous_hidden = 0;
#pragma unroll
        for (int g = 0; g < GATE_COUNT; g++) gate[g] = get_element(args.gates, get_gate_index(args, i, g));
        const T grad_output = get_element(args.hidden, i) + (args.sequence ? get_sequence_element(args, i) : T(0));
        [[maybe_unused]] const T auxiliary = args.auxiliary ? get_element(args.auxiliary, i) : T(0);
        [[maybe_unused]] const T previous_hidden = IS_INTERPOLATING ? get_element(args.previous_hidden, i) : T(0);
        [[maybe_unused]] const T grad_cell = HAS_CELL_STATE ? get_element(args.cell, i) : T(0);
        CT_BACKWARD_EQUATIONS
#pragma unroll
        for (int g = 0; g < GATE_COUNT; g++) {
            get_element(args.grad_input_terms, get_gate_index(args, i, g)) = grad_x[g];
            if (IS_INTERPOLATING) get_element(args.grad_hidden_terms, get_gate_index(args, i, g)) = grad_h[g];
            store_next_operand(args, get_gate_index(args, i, g), IS_INTERPOLATING ? grad_h[g] : grad_x[g]);
        }
        if (HAS_CELL_STATE) get_element(args.cell, i) = grad_previous_cell;
        if (IS_INTERPOLATING) get_element(args.hidden, i) = grad_previous_hidden;
        if (args.unprojected) get_element(args.unprojected, i) = output;
    }
}

// `hidden_terms` holds the result of the projection.
CT_INLINE void store_projection(const RecurrentStepArgs& args) {
    CT_KERNEL_LOOP(i, args.row_count * args.width) {
        const T output = get_element(args.hidden_terms, i);
        get_sequence_element(args, i) = output;
        store_next_operand(args, i, output);
        replace_hidden(args, i, output);
    }
}

CT_INLINE void sum_projection_grad(const RecurrentStepArgs& args) {
    CT_KERNEL_LOOP(i, args.row_count * args.width) {
        const T grad_output = args.sequence ? get_sequence_element(args, i) : T(0);
        get_element(args.grad_projected, i) = get_element(args.hidden, i) + grad_output;
        store_next_operand(args, i, get_element(args.grad_projected, i));
    }
}
#endif
