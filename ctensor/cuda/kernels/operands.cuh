// Load, evaluate and store N points of a loop nest at a time, in pointwise.cu and reduce.cu.
//
// CT_OUTPUTS and CT_INPUTS list the operands' indices k. Each has the storage type Element<k>. The generated `evaluate`
// takes a reference to a Result<k> for each output, and then an Operand<k> for each input.
#include "iterator.cuh"

template <class E, int N>
CT_INLINE void fill_items(Vector<E, N>& items, E value) {
#pragma unroll
    for (int j = 0; j < N; j++) items[j] = value;
}

// `count` elements of an operand, of which the first is at the byte offset `first`.
struct Run {
    Offset first, step;
    int count;

    // Items beyond `count`, which must be positive, repeat the last element.
    template <class E, int N>
    CT_INLINE void load(const Iterator& iterator, int operand, Vector<E, N>& items) const {
        if (N == 1 || has_bit(SCALAR_MASK, operand) || step == 0) {
            return fill_items(items, load_operand<E>(iterator, operand, first));
        }
        const char* address = iterator.data[operand] + first;
#pragma unroll
        for (int j = 0; j < N; j++) {
            items[j] = *reinterpret_cast<const E*>(address);
            if (j + 1 < count) address += step;
        }
    }

    template <class E, int N>
    CT_INLINE void store(const Iterator& iterator, int operand, const Vector<E, N>& items) const {
        char* address = iterator.data[operand] + first;
#pragma unroll
        for (int j = 0; j < N; j++, address += step) {
            if (j < count) *reinterpret_cast<E*>(address) = items[j];
        }
    }
};

// `count` adjacent points along `dim`. Each operand in `vector_mask` has a whole, aligned vector there.
struct Segment {
    const IteratorDim& dim;
    Offsets offsets;
    uint64_t vector_mask;
    int count;

    CT_INLINE Run get_run(int operand) const {
        return {offsets.bytes[operand], has_bit(BROADCAST_MASK, operand) ? 0 : Offset(dim.strides[operand]), count};
    }

    template <class E>
    CT_INLINE E* get_address(const Iterator& iterator, int operand) const {
        return &get_element<E>(iterator, operand, offsets.bytes[operand]);
    }

    template <class E, int N>
    CT_INLINE void store(const Iterator& iterator, int operand, const Vector<E, N>& items) const {
        if (has_bit(vector_mask, operand)) store_vector(get_address<E>(iterator, operand), items);
        else get_run(operand).store(iterator, operand, items);
    }
};

#define CT_DECLARE_OUTPUT(k) Vector<Result##k, N> output##k;
#define CT_VISIT_OUTPUT(k) function(k, cast_vector<Element##k>(output##k));

template <int N>
struct Outputs {
    CT_OUTPUTS(CT_DECLARE_OUTPUT)

    // Call `function(operand, items)` for each output, with the items converted to its storage type.
    template <class Function> CT_INLINE void for_each(Function function) const { CT_OUTPUTS(CT_VISIT_OUTPUT) }
};

#define CT_DECLARE_INPUT(k) Vector<Element##k, N> input##k;
#define CT_VISIT_INPUT(k) function(k, input##k);
#define CT_PASS_OUTPUT(k) , outputs.output##k[j]
#define CT_PASS_INPUT(k) , cast<Operand##k>(inputs.input##k[j])

template <int N>
struct Inputs {
    CT_INPUTS(CT_DECLARE_INPUT)

    // Call `function(operand, items)` for each input.
    template <class Function> CT_INLINE void for_each(Function function) { CT_INPUTS(CT_VISIT_INPUT) }
};

template <int N>
CT_INLINE Outputs<N> evaluate_items(const Inputs<N>& inputs) {
    Outputs<N> outputs;
#pragma unroll
    for (int j = 0; j < N; j++) evaluate(0 CT_OUTPUTS(CT_PASS_OUTPUT) CT_INPUTS(CT_PASS_INPUT));
    return outputs;
}

#define CT_DECLARE_PACKED(k) PackedVector<Element##k, N> packed##k;
#define CT_LOAD_PACKED(k) \
    if (has_bit(segment.vector_mask, k)) packed##k = load_packed<N>(segment.get_address<Element##k>(iterator, k));
#define CT_LOAD_RUN(k)                                            \
    if (!has_bit(segment.vector_mask, k)) {                       \
        Vector<Element##k, N> items;                              \
        segment.get_run(k).load(iterator, k, items);              \
        packed##k = bit_cast<PackedVector<Element##k, N>>(items); \
    }
#define CT_UNPACK(k) inputs.input##k = bit_cast<Vector<Element##k, N>>(packed##k);

// The inputs of a segment as they were loaded, so that a thread can issue further loads before it waits for these.
template <int N>
struct PackedInputs {
    CT_INPUTS(CT_DECLARE_PACKED)

    CT_INLINE void load(const Iterator& iterator, const Segment& segment) {
        CT_INPUTS(CT_LOAD_PACKED) CT_INPUTS(CT_LOAD_RUN)
    }

    CT_INLINE Inputs<N> unpack() const {
        Inputs<N> inputs;
        CT_INPUTS(CT_UNPACK)
        return inputs;
    }
};
