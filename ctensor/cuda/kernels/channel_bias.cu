// Add a bias to each channel of a dense tensor, in place. `data` is aligned to 16 bytes.

struct ChannelBiasArgs {
    void* data;
    const void* bias;
    Index numel, channel_count, channel_stride;
};

#ifdef __CUDACC_RTC__
CT_INLINE void add_channel_bias(const ChannelBiasArgs& args) {
    constexpr int WIDTH = 16 / sizeof(Element);
    CT_KERNEL_LOOP(i, ceil_div(args.numel, WIDTH)) {
        Element* data = static_cast<Element*>(args.data) + i * WIDTH;
        const uint64_t run = uint64_t(i * WIDTH) / args.channel_stride;
        Index channel = run % args.channel_count, offset = i * WIDTH - run * args.channel_stride;
        const auto load_next_bias = [&] {
            const T bias = cast<T>(static_cast<const Element*>(args.bias)[channel]);
            if (++offset == args.channel_stride) offset = 0, channel++;
            if (channel == args.channel_count) channel = 0;
            return bias;
        };
        if ((i + 1) * WIDTH <= args.numel) {
            Vector<T, WIDTH> values = load_vector<T, WIDTH>(data);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) values[j] += load_next_bias();
            store_vector(data, values);
        } else {
#pragma unroll 1
            for (int j = 0; i * WIDTH + j < args.numel; j++) {
                data[j] = cast<Element>(cast<T>(data[j]) + load_next_bias());
            }
        }
    }
}
#endif
