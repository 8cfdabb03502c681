// Checks whose errors are deferred: of indices, which become offsets, and of any condition.

struct IndexOffsetsArgs {
    Index* offsets;
    const Index* indices;
    Index count, size, stride;
    Index wrap_offset;     // added to a negative index
    Index invalid_offset;  // written for an index that is out of bounds
    ErrorReporter errors;
};

struct ConditionArgs {
    const char* condition;
    Index count;
    ErrorReporter errors;
};

#ifdef __CUDACC_RTC__
CT_INLINE void compute_index_offsets(const IndexOffsetsArgs& args) {
    CT_KERNEL_LOOP(i, args.count) {
        const Index index = args.indices[i], wrapped_index = index < 0 ? index + args.wrap_offset : index;
        const bool is_valid = wrapped_index >= 0 && wrapped_index < args.size;
        if (!is_valid) report_bad_index(args.errors, index, args.size);
        args.offsets[i] = is_valid ? wrapped_index * args.stride : args.invalid_offset;
    }
}

CT_INLINE void check_condition(const ConditionArgs& args) {
    CT_KERNEL_LOOP(i, args.count) {
        if (!args.condition[i]) return report_error(args.errors, BAD_VALUE, i, args.count);
    }
}
#endif
