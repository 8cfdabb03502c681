"""The compile-time values with which the library launches each kernel, for test_compiler.py.

Each `list_*_variants` function yields a template, the names of some of its kernels, and their values, with a name for
each dtype. By default, machine code is generated only for the first variant of each kernel, so that should be the one
that needs the most registers.
"""

import itertools

from ctensor._codegen.program import HEADER_FORMAT, INSTRUCTION_FORMAT, OPCODE_CAST, OPCODE_LOAD
from ctensor._spec.dtypes import BY_NAME, DTYPES
from ctensor._spec.pointwise import POINTWISE
from ctensor._spec.recurrent_cells import CELLS
from ctensor._spec.reductions import REDUCTION_IDS, REDUCTIONS, SCAN_REDUCTIONS
from ctensor._spec.update_rules import UPDATE_RULES
from ctensor.cuda._backend import (
    arange,
    attention_kernels,
    categorical,
    compaction,
    convolution,
    convolution_cudnn,
    copy,
    distance,
    dot_products,
    dropout,
    embedding,
    fallback_matmul,
    fft,
    grid_sample,
    indexing,
    linalg,
    loss,
    multi_tensor,
    normalization,
    padding,
    pointwise,
    pooling,
    random,
    recurrent,
    reduce,
    resample,
    sampling,
    scan,
    softmax,
    sort,
)
from ctensor.cuda._jit import fused_definitions

DTYPE_IDS = {spec.name: dtype_id for dtype_id, spec in enumerate(DTYPES)} | {"void": -1}
POINTWISE_IDS = {spec.name: spec_id for spec_id, spec in enumerate(POINTWISE)}
ARITHMETIC_DTYPES = [dtype for dtype in reversed(DTYPES) if not dtype.is_float8]
REAL_DTYPES = [dtype for dtype in ARITHMETIC_DTYPES if dtype.kind != "c"]
FLOAT_DTYPES = [BY_NAME[name] for name in ("bfloat16", "float16", "float32", "float64")]
WIDE_FLOAT_NAMES = ("float64", "float32")
SMALL_RANK, MAX_RANK = 6, 64
RANKS = (MAX_RANK, SMALL_RANK, 1)
SUM = REDUCTION_IDS["sum"]


def list_pointwise_variants():
    """Yield operators with each number of inputs, and a cast to each dtype."""
    calls = [
        ("_add", "bfloat16 bfloat16 bfloat16", "float32"),
        *(("_add", f"{name} {name} {name}", name) for name in ("float32", "int8", "float64", "complex128")),
        ("_where", "float32 bool float32 float32", "float32"),
        ("_addcdiv", "float16 float16 float16 float16 float32", "float32"),
        ("exp", "float32 float32", "float32"),
        ("lt", "bool float32 float32", "float32"),
        ("floor_divide", "int64 int64 int64", "int64"),
        ("_pow", "float64 float64 float64", "float64"),
        *((None, f"{name} {name}", "bool") for name in ("uint8", "uint16", "uint32")),
        (None, "bfloat16 float32", "bool"),
        *((None, f"{dtype.name} {DTYPES[i - 4].name}", "bool") for i, dtype in enumerate(DTYPES)),
    ]
    for (operator_name, names, compute_name), rank in itertools.product(calls, (SMALL_RANK, 1, MAX_RANK)):
        output_size, *input_sizes = [BY_NAME[name].itemsize for name in names.split()]
        spec_id, checks_divisor = POINTWISE_IDS.get(operator_name, -1), operator_name == "floor_divide"
        values = [*(names.split() + ["void"] * 3)[:5], spec_id, compute_name, checks_divisor]
        yield pointwise.TEMPLATE, "pointwise_vectors", [*values, 32 // max(2 * output_size, *input_sizes), rank]
        if rank > 1:
            item_count = 8 if max(output_size, *input_sizes) <= 2 and rank == SMALL_RANK else 4
            yield pointwise.TEMPLATE, "pointwise_elements", [*values, item_count, rank]
            item_count = 16 if sum(input_sizes) <= 4 else 8 if sum(input_sizes) <= 12 else 4
            yield pointwise.TEMPLATE, "pointwise_tiles", [*values, item_count, rank]


def list_reduction_variants():
    for spec, rank in itertools.product(reversed(REDUCTIONS), (SMALL_RANK, MAX_RANK)):
        dtypes = [(dtype, dtype) for dtype in ARITHMETIC_DTYPES if dtype.compute_dtype.name in spec.dtypes]
        dtypes += {"sum": [(BY_NAME["bool"], BY_NAME["int64"])], "norm": [(FLOAT_DTYPES[0], FLOAT_DTYPES[3])]}.get(
            spec.name, []
        )
        for dtype, output_dtype in sorted(dtypes, key=lambda pair: pair[0].name != "bfloat16"):
            values = [output_dtype.name, dtype.name, output_dtype.name, REDUCTION_IDS[spec.name]]
            max_outputs = 8 if spec.algorithm == "reduce" and output_dtype.itemsize <= 4 else 4
            max_width = 16 // dtype.itemsize
            for width, spans_outputs in [(min(max_width, max_outputs), True), (max_width, False), (1, False)]:
                yield reduce.TEMPLATE, "reduce", [*values, width, 4 if width == max_width else 8, spans_outputs, rank]
            yield reduce.TEMPLATE, "merge_partials", [*values, 1, 1, False, rank]


def register_fused_sum(dtype_name, output_count, input_count, reduction_id):
    """Return the id of a program that adds its inputs, and rounds after each. Output k is the sum without k terms."""
    dtype_id, compute_dtype_id = DTYPE_IDS[dtype_name], DTYPE_IDS[BY_NAME[dtype_name].compute_dtype.name]
    instructions, totals = [], []

    def add_instruction(opcode, result_dtype_id, *arguments):
        instructions.append(INSTRUCTION_FORMAT.pack(opcode, result_dtype_id, len(arguments), bytes(arguments)))
        return len(instructions) - 1

    for operand in range(output_count, output_count + input_count):
        value = add_instruction(OPCODE_LOAD, dtype_id, operand)
        if totals:
            terms = [add_instruction(OPCODE_CAST, compute_dtype_id, term) for term in (totals[-1], value)]
            value = add_instruction(
                OPCODE_CAST, dtype_id, add_instruction(POINTWISE_IDS["_add"], compute_dtype_id, *terms)
            )
        totals.append(value)
    results = bytes(totals[: -output_count - 1 : -1])
    header = HEADER_FORMAT.pack(reduction_id, output_count, input_count, len(instructions), results)
    return fused_definitions.register_program(header + b"".join(instructions))


def list_fused_variants():
    """Yield programs whose last input is a scalar, with as many inputs as each number of items allows."""
    for dtype_name, output_count, input_count, item_count in [
        ("bfloat16", 2, 9, 8), ("float32", 8, 17, 4), ("complex128", 8, 38, 1), ("int64", 1, 3, 2), ("bool", 1, 3, 16),
    ]:  # fmt: skip
        operand_count = output_count + input_count
        scalar_mask, last_tensor_mask = 1 << operand_count - 1, 1 << operand_count - 2
        vector_masks = scalar_mask - 1, scalar_mask, 0
        for kernel_name, ndim, reduced_ndim, rank, items, spans_outputs, masks in [
            ("pointwise_vectors", 1, 0, 1, item_count, False, vector_masks),
            ("pointwise_vectors", 3, 0, SMALL_RANK, item_count, False, vector_masks),
            ("pointwise_elements", 3, 0, SMALL_RANK, min(item_count, 8), False, (0, 0, 0)),
            ("pointwise_elements", 8, 0, MAX_RANK, min(item_count, 4), False, (0, 0, 0)),
            *[("pointwise_tiles", 2, 0, SMALL_RANK, 4, False, (0, 0, last_tensor_mask))] * (item_count >= 4),
            ("reduce", 3, 1, SMALL_RANK, min(item_count, 8), item_count > 1, vector_masks),
            ("reduce", 1, 1, SMALL_RANK, item_count, False, vector_masks),
            ("reduce", 8, 3, MAX_RANK, 1, False, (0, 0, 0)),
        ]:
            is_reduction = kernel_name == "reduce"
            reduction_id = (REDUCTION_IDS["amax"] if dtype_name == "bool" else SUM) if is_reduction else -1
            values = [operand_count, ndim, reduced_ndim, rank, items, min(item_count // items, 8), spans_outputs]
            values += [register_fused_sum(dtype_name, output_count, input_count, reduction_id), dtype_name]
            values += [BY_NAME[dtype_name].compute_dtype.name]
            values += [word for mask in (scalar_mask, *masks) for word in (mask & 0xFFFFFFFF, mask >> 32)]
            template = fused_definitions.REDUCE_TEMPLATE if is_reduction else fused_definitions.POINTWISE_TEMPLATE
            yield template, kernel_name, values


def list_scan_variants():
    for dtype, name in itertools.product([BY_NAME["float32"], *ARITHMETIC_DTYPES], [*SCAN_REDUCTIONS, "logsumexp"]):
        is_extremum = name in ("amax", "amin")
        if (is_extremum and dtype.kind == "c") or (name == "logsumexp" and dtype.kind != "f"):
            continue
        accumulator_name = (
            dtype.name if is_extremum else {"f": "float64", "c": "complex128"}.get(dtype.kind, dtype.name)
        )
        values = [dtype.name, dtype.name, accumulator_name, REDUCTION_IDS.get(name, -1), 16 // max(dtype.itemsize, 2)]
        yield scan.TEMPLATE, "scan_rows scan_columns compute_chunk_totals", values


def list_linalg_variants():
    yield linalg.TEMPLATE, "fill_pointers compute_row_order", ["float32"]
    yield from (
        (linalg.TEMPLATE, "apply_reflections", [name]) for name in ("complex128", "complex64", *WIDE_FLOAT_NAMES)
    )


def list_matmul_variants():
    for dtype, rank in itertools.product([BY_NAME["int64"], *ARITHMETIC_DTYPES[:-1]], (MAX_RANK, SMALL_RANK)):
        yield fallback_matmul.TEMPLATE, "multiply_vectors multiply_tiles", [*[dtype.name] * 3, rank]


def list_copy_variants():
    yield from ((copy.TEMPLATE, "copy_batch", [capacity]) for capacity in (256, 32, 4))


def list_dot_product_variants():
    for dtype in FLOAT_DTYPES:
        for output_name in dict.fromkeys([dtype.name, dtype.compute_dtype.name]):
            names = [output_name, dtype.name, dtype.name]
            yield dot_products.TEMPLATE, "compute_dot_products", [*names, 16 // dtype.itemsize]
            yield dot_products.TEMPLATE, "compute_dot_products merge_dot_products", [*names, 1]


def list_indexing_variants():
    yield indexing.OFFSETS_TEMPLATE, "compute_index_offsets check_condition", []
    words = [("uint32", 4), ("uint32", 2), ("uint32", 1), ("uint16", 1), ("uint8", 1), ("complex128", 1)]
    for counts in itertools.product((3, 1), RANKS):
        yield from ((indexing.INDEXING_TEMPLATE, "gather scatter", [*word, *counts]) for word in words)
        for name in ("float32", "bfloat16"):
            yield indexing.SCATTER_REDUCE_TEMPLATE, "scatter_reduce", ["float32", name, 0, 4, *counts]
        for name in ("complex128", "uint8"):
            yield indexing.ORDERED_SCATTER_TEMPLATE, "compute_update_keys assign_last_updates", [name, name, 0, *counts]
    for dtype in ARITHMETIC_DTYPES:
        for operation in range(2 if dtype.kind == "c" else len(SCAN_REDUCTIONS)):
            values = [dtype.name, dtype.name, operation, 1]
            if dtype.compute_dtype is dtype and (dtype.kind != "c" or operation == 0):
                yield indexing.SCATTER_REDUCE_TEMPLATE, "scatter_reduce", [*values, 1, SMALL_RANK]
            if dtype.kind in "fc":
                yield indexing.ORDERED_SCATTER_TEMPLATE, "reduce_tile_heads reduce_runs", [*values, 1]
    for dtype, has_shared_bins in itertools.product(REAL_DTYPES, (False, True)):
        name = "bincount" if dtype.kind in "bui" else "histc"
        compute_name = "float64" if dtype.name == "float64" else "float32"
        yield indexing.HISTOGRAM_TEMPLATE, name, [dtype.name, compute_name, has_shared_bins]


def list_compaction_variants():
    yield compaction.TEMPLATE, "count_parts", ["uint8"]
    yield from ((compaction.TEMPLATE, "write_coordinates", [name]) for name in ("uint64", "uint32"))
    for name in ("complex128", "uint64", "uint32", "uint16", "uint8"):
        yield compaction.TEMPLATE, "select_elements scatter_elements", [name]
    yield from ((categorical.TEMPLATE, "sample_categories", [dtype.name] * 2) for dtype in reversed(FLOAT_DTYPES))


def list_sort_variants():
    keys = [[dtype.name, f"uint{8 * dtype.itemsize}"] for dtype in REAL_DTYPES]
    for values in [*keys, ["uint64", "uint32"], ["uint64", "uint16"]]:
        yield sort.BLOCK_SORT_TEMPLATE, "sort_short_rows", values
        yield sort.RADIX_SORT_TEMPLATE, "count_digits scan_counts move_tiles", values
    yield from ((sort.RADIX_SELECT_TEMPLATE, "select_in_block count_in_parts write_in_parts", key) for key in keys)
    yield from ((sort.SEARCH_TEMPLATE, "searchsorted", [dtype.name] * 2) for dtype in REAL_DTYPES)


def list_embedding_variants():
    for dtype in FLOAT_DTYPES:
        for width in (16 // dtype.itemsize, 1):
            yield embedding.TEMPLATE, "sum_tile_heads sum_runs reduce_bags", [*[dtype.name] * 3, width]
        yield embedding.TEMPLATE, "compute_bag_dots", [*[dtype.name] * 3, 1]


def list_convolution_variants():
    for dtype in FLOAT_DTYPES:
        names = "unfold fold depthwise_forward depthwise_input_grad depthwise_weight_grad"
        yield convolution.TEMPLATE, names, [dtype.name] * 3
        yield convolution_cudnn.TEMPLATE, "add_channel_bias", [dtype.name] * 2


def list_attention_variants():
    yield attention_kernels.BLOCK_TEMPLATE, "sample_keep_mask", ["float32"] * 2
    for dtype in FLOAT_DTYPES:
        values = [dtype.name] * 2
        yield attention_kernels.BLOCK_TEMPLATE, "stage_inputs compute_weights compute_score_grads", values
        if dtype.itemsize == 2:
            yield attention_kernels.BLOCK_TEMPLATE, "stage_log_sums stage_mask", values
        yield attention_kernels.ROW_TEMPLATE, "finish_results finish_grads", values
        yield from ((attention_kernels.DECODING_TEMPLATE, "decode", [*values, rows, True]) for rows in (4, 2, 1))
        yield attention_kernels.DECODING_TEMPLATE, "decode merge_splits", [*values, 1, False]


def list_creation_variants():
    for dtype in ARITHMETIC_DTYPES:
        yield arange.TEMPLATE, "arange", [dtype.name, "uint64" if dtype.kind in "bui" else "float64"]
    for name in WIDE_FLOAT_NAMES:
        yield random.TEMPLATE, "uniform normal", [name] * 2
        yield sampling.TEMPLATE, "fill_gamma fill_poisson fill_binomial", [name]
    yield random.TEMPLATE, "integers store_key", ["int64", "float64"]
    for dtype in FLOAT_DTYPES:
        yield dropout.TEMPLATE, "apply_dropout_mask sample_dropout_mask", [dtype.name] * 2


def list_row_variants():
    for dtype, is_vectorized, is_strided in itertools.product(FLOAT_DTYPES, (True, False), (False, True)):
        width, vector_count = (16 // dtype.itemsize, 4) if is_vectorized else (1, 8)
        values = [dtype.name, dtype.name, width, vector_count, is_strided, 512]
        yield normalization.TEMPLATE, "sum_moments sum_grads normalize_channels normalize_channels_backward", values
        if not (is_vectorized and is_strided):
            names = " ".join(softmax.SOFTMAX_KERNEL_NAMES)
            yield softmax.TEMPLATE, f"{names} cross_entropy_backward", values
            yield softmax.TEMPLATE, "cross_entropy", [*values[:-1], 512 if is_strided else 256]
        if not is_vectorized:
            yield normalization.TEMPLATE, "finish_moments finish_grads", values
        if not (is_vectorized or is_strided):
            yield normalization.TEMPLATE, "load_running_stats", values
            yield softmax.TEMPLATE, "reduce_losses", values
        if not is_strided:
            yield normalization.TEMPLATE, "layer_norm", values
            backward_values = [*values[:3], min(vector_count, 16 // width), *values[4:]]
            yield normalization.TEMPLATE, "layer_norm_backward", backward_values


def list_multi_tensor_variants():
    for dtype in FLOAT_DTYPES:
        yield multi_tensor.NORM_TEMPLATE, "compute_chunk_norms compute_total_norm", [dtype.name] * 2
        for rule_id, rule in sorted(enumerate(UPDATE_RULES), key=lambda item: -len(item[1].state)):
            width = 16 // (max(dtype.itemsize, 4) if rule.state else dtype.itemsize)
            yield multi_tensor.UPDATE_TEMPLATE, "update_tensors", [dtype.name, dtype.name, rule_id, width]


def list_image_variants():
    for dtype, offset_name in itertools.product(FLOAT_DTYPES, ("int64", "int32")):
        names = "max_pool max_pool_backward average_pool average_pool_backward"
        yield pooling.TEMPLATE, names, [dtype.name, dtype.name, "int64", offset_name]
    for name in ("float64", "float32", "float16", "uint8"):
        yield resample.TEMPLATE, "resample_planes", [name] * 3
    for name, mode, ndim in itertools.product(("float64", "bfloat16"), (1, 0, 2, 3), (3, 1)):
        yield padding.TEMPLATE, "pad_elements fold_elements" if mode else "pad_elements", [name, name, mode, ndim]
    yield padding.TEMPLATE, "pad_elements", ["complex128", "float32", 0, 2]
    shapes = [(3, 0), (2, 2), (2, 0), (2, 1), (3, 1)]
    for name, (ndim, mode), padding_mode in itertools.product(WIDE_FLOAT_NAMES, shapes, (2, 0, 1)):
        names = "sample_points scatter_points differentiate_points"
        yield grid_sample.TEMPLATE, names, [name, ndim, mode, padding_mode]


def list_loss_variants():
    for name in WIDE_FLOAT_NAMES:
        names = "run_ctc_recursion write_ctc_probabilities subtract_ctc_posteriors compute_margin_losses"
        yield loss.TEMPLATE, names, [name]
        yield distance.TEMPLATE, "compute_pdist compute_pdist_gradient", [name]


def list_fft_variants():
    yield from ((fft.TEMPLATE, "make_hermitian check_envelope", [name]) for name in WIDE_FLOAT_NAMES)


def list_recurrent_variants():
    names = "round_initial_hidden run_cells differentiate_cells store_projection sum_projection_grad"
    for dtype, cell_id in itertools.product(reversed(FLOAT_DTYPES), reversed(range(len(CELLS)))):
        yield recurrent.TEMPLATE, names, [dtype.name, dtype.name, cell_id]


def get_variants_by_kernel():
    """Return the lists of values, with dtype ids, for each pair of a template and a kernel's name."""
    variants = {}
    for list_variants in [value for name, value in globals().items() if name.startswith("list_")]:
        for template, kernel_names, values in list_variants():
            for kernel_name in kernel_names.split():
                variants.setdefault((template, kernel_name), []).append([int(DTYPE_IDS.get(v, v)) for v in values])
    return variants
