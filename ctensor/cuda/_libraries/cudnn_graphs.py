"""The operations of each kind of cuDNN graph. The names of a builder's tensors select the optional parts."""

from ctensor.cuda._libraries.cudnn import GraphBuilder


def add_attention(builder: GraphBuilder, is_causal: bool, scale: float, dropout_p: float) -> None:
    """Add attention, or its backward pass if there is a `grad_result`."""
    inputs = [builder.add_input(name) for name in ("query", "key", "value")]
    options = {
        "attn_scale": scale,
        "bias": builder.add_input("bias"),
        "use_causal_mask": is_causal,
        "use_padding_mask": builder.has_tensor("query_lengths"),
        "seq_len_q": builder.add_input("query_lengths"),
        "seq_len_kv": builder.add_input("key_lengths"),
    }
    if builder.has_tensor("seed"):
        options["dropout"] = dropout_p, builder.add_input("seed"), builder.add_input("offset")
    if builder.has_tensor("grad_result"):
        inputs += [builder.add_input(name) for name in ("result", "grad_result", "log_sums")]
        outputs, names = builder.graph.sdpa_backward(*inputs, **options), ["grad_query", "grad_key", "grad_value"]
    else:
        outputs = builder.graph.sdpa(*inputs, generate_stats=builder.has_tensor("log_sums"), **options)
        names = ["result", "log_sums"]
    for node, name in zip(outputs, names, strict=True):
        if builder.has_tensor(name):
            builder.set_output(node, name)


# By target: the frontend's function, and its operands
_CONVOLUTIONS = {
    "output": ("conv_fprop", "input", "weight"),
    "input": ("conv_dgrad", "output", "weight"),
    "weight": ("conv_wgrad", "input", "output"),
}


def add_convolution(
    builder: GraphBuilder,
    target: str,
    padding: tuple[int, ...],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    allows_tf32: bool,
    is_deterministic: bool,
) -> None:
    """Add the convolution that computes `target`, plus the `bias` if there is one. The shapes imply the groups."""
    function_name, *source_names = _CONVOLUTIONS[target]
    sources = map(builder.add_input, source_names)
    node = getattr(builder.graph, function_name)(*sources, padding=padding, stride=stride, dilation=dilation)
    builder.excluded_notes += ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
    if builder.dtype.name == "float32" and not allows_tf32:
        builder.excluded_notes.append("TENSOR_CORE")
    if is_deterministic:
        builder.excluded_notes.append("NONDETERMINISTIC")
    if builder.has_tensor("bias"):
        node = builder.graph.bias(builder.set_layout(node, target), builder.add_input("bias"))
        # Adding the bias in a second pass is faster than a generic engine, or than compiling one for each shape.
        builder.heuristic_modes, builder.required_notes = ["A"], ["TENSOR_CORE"]
        builder.excluded_behaviors = ["RUNTIME_COMPILATION"]
    builder.set_output(node, target)
