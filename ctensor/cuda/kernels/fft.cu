// The kernels around cuFFT.

struct HermitianArgs {
    void* spectrum;  // [batch_count, plane_count, row_count, row_length] complex elements
    Index batch_count, plane_count, row_count, row_length;
    int column_count;  // to replace
};

struct EnvelopeArgs {
    const char* is_too_small;
    ErrorReporter errors;
};

#ifdef __CUDACC_RTC__
CT_INLINE void check_envelope(const EnvelopeArgs& args) {
    if (*args.is_too_small) report_error(args.errors, BAD_VALUE, 0, 0);
}

// cuFFT's complex-to-real result is undefined unless the spectrum is Hermitian. A one-sided spectrum can violate that
// only in its first column, and in its last for an even size, so these are replaced by their Hermitian parts.
CT_INLINE void make_hermitian(const HermitianArgs& args) {
    const Index signal_rows = args.plane_count * args.row_count;
    CT_KERNEL_LOOP(i, args.batch_count * signal_rows * args.column_count) {
        const Index column = i % args.column_count * (args.row_length - 1);
        const Index index = i / args.column_count, signal_index = index % signal_rows;
        const Index plane = signal_index / args.row_count, row = signal_index % args.row_count;
        const Index mirror_index = index - signal_index + (plane ? args.plane_count - plane : 0) * args.row_count +
                                   (row ? args.row_count - row : 0);
        T* value = static_cast<T*>(args.spectrum) + 2 * (index * args.row_length + column);
        T* mirror = static_cast<T*>(args.spectrum) + 2 * (mirror_index * args.row_length + column);
        if (index == mirror_index) {
            value[1] = 0;
        } else if (index < mirror_index) {
            const T real = value[0] / 2 + mirror[0] / 2, imaginary = value[1] / 2 - mirror[1] / 2;
            value[0] = real, value[1] = imaginary, mirror[0] = real, mirror[1] = -imaginary;
        }
    }
}
#endif
