"""Check and evaluate cuDNN's operations with NumPy.

Whatever cuDNN leaves unspecified is unfavorable here: products read the padding beyond a sequence's length, outputs
have NaN there, and a fully masked row of a softmax is NaN.
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from ml_dtypes import bfloat16

from . import cudnn_api, require

STATUS = cudnn_api.CONSTANTS["CUDNN_STATUS_"]
_DTYPES_BY_NAME = {
    "FLOAT": "f4", "DOUBLE": "f8", "HALF": "f2", "INT32": "i4", "BFLOAT16": bfloat16, "INT64": "i8", "BOOLEAN": "?",
}  # fmt: skip
DTYPES = {value: np.dtype(_DTYPES_BY_NAME[name]) for value, name in cudnn_api.get_names("CUDNN_DATA_").items()}
CROSS_CORRELATION, BERNOULLI = 1, 0
POINTWISE_FUNCTIONS = {
    "ADD": np.add, "MUL": np.multiply, "DIV": np.divide, "SUB": np.subtract, "EXP": np.exp, "LOG": np.log,
    "IDENTITY": lambda x: x, "CMP_GT": np.greater, "CMP_GE": np.greater_equal, "CMP_LT": np.less,
    "LOGICAL_AND": np.logical_and, "BINARY_SELECT": lambda x, other, condition: np.where(condition, x, other),
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    uid: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int
    is_virtual: bool
    is_by_value: bool

    @property
    def extent(self):
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def has_order(self, dims):
        """Return whether the tensor is dense with `dims` from the innermost, even along dimensions of size 1."""
        strides = itertools.accumulate((self.shape[dim] for dim in dims), int.__mul__, initial=1)
        return all(self.strides[dim] == stride for dim, stride in zip(dims, strides, strict=False))

    def is_contiguous(self):
        return self.has_order(range(len(self.shape))[::-1])

    def is_channels_last(self):
        return self.has_order([1, *range(len(self.shape) - 1, 1, -1), 0])


@dataclasses.dataclass
class Operation:
    kind: str
    inputs: list[TensorInfo | None]
    outputs: list[TensorInfo | None]
    evaluate: Callable  # from arrays of the compute dtype, or None, to a result or a tuple of them


def check_shapes(condition):
    require(condition, STATUS["BAD_PARAM_SHAPE_MISMATCH"])


def create_tensor(descriptor):
    shape, strides = descriptor.get_all("DIMENSIONS"), descriptor.get_all("STRIDES")
    require(len(shape) == len(strides) >= 1 and min(shape) > 0 and min(strides) > 0, STATUS["BAD_PARAM"])
    return TensorInfo(
        descriptor.get("UNIQUE_ID"), DTYPES[descriptor.get("DATA_TYPE")], shape, strides,
        descriptor.get("BYTE_ALIGNMENT"), descriptor.get("IS_VIRTUAL", False), descriptor.get("IS_BY_VALUE", False),
    )  # fmt: skip


def create_pointwise(descriptor):
    settings = descriptor.get("PW_DESCRIPTOR")
    mode = cudnn_api.get_names("CUDNN_POINTWISE_")[settings.get("MODE")]
    *inputs, output = descriptor.get_tensors("XDESC BDESC? TDESC? YDESC")
    inputs = list(filter(None, inputs))
    check_shapes(np.broadcast_shapes(*(tensor.shape for tensor in inputs)) == output.shape)
    require(descriptor.get("ALPHA1", 1) == descriptor.get("ALPHA2", 1) == 1, STATUS["NOT_SUPPORTED"])
    if mode != "GEN_INDEX":
        return Operation(mode, inputs, [output], POINTWISE_FUNCTIONS[mode])
    axis = settings.get("AXIS")
    return Operation(mode, inputs, [output], lambda x: np.indices(x.shape, sparse=True)[axis])


def repeat_heads(array, head_count):
    return np.repeat(array, head_count // array.shape[1], 1)


def poison_padding(array, lengths):
    return array if lengths is None else np.where(np.arange(array.shape[2])[:, None] < lengths, array, np.nan)


def check_lengths(lengths, batch_size):
    check_shapes(lengths is None or (lengths.shape == (batch_size, 1, 1, 1) and lengths.dtype == "i4"))


def create_matmul(descriptor):
    left, right, *lengths, output = descriptor.get_tensors(
        "ADESC BDESC GEMM_M_OVERRIDE_DESC? GEMM_N_OVERRIDE_DESC? GEMM_K_OVERRIDE_DESC? CDESC"
    )
    check_shapes(left.shape[3] == right.shape[2] and output.shape == (*left.shape[:3], right.shape[3]))
    check_shapes(left.shape[0] == right.shape[0] and left.shape[1] % right.shape[1] == 0)
    for tensor in lengths:
        check_lengths(tensor, left.shape[0])

    def multiply(a, b, row_counts, *_):
        product = a @ repeat_heads(b, a.shape[1])
        return product if output.is_virtual else poison_padding(product, row_counts)

    return Operation("MATMUL", [left, right, *lengths], [output], multiply)


def create_reduction(descriptor):
    input, output = descriptor.get_tensors("XDESC YDESC")
    name = cudnn_api.get_names("CUDNN_REDUCE_TENSOR_")[descriptor.get("DESC").get("OPERATOR")]
    check_shapes(all(size % count == 0 for size, count in zip(input.shape, output.shape, strict=True)))
    shape = [n for size, count in zip(input.shape, output.shape, strict=True) for n in (count, size // count)]
    function = {"ADD": np.sum, "MAX": np.max}[name]
    return Operation("REDUCTION", [input], [output], lambda x: function(x.reshape(shape), (*range(1, len(shape), 2),)))


def create_reshape(descriptor):
    input, output = descriptor.get_tensors("XDESC YDESC")
    strides = input.strides
    if input.is_virtual:  # the frontend copies arbitrary strides to those, and means the contiguous ones
        strides = tuple(int(np.prod(input.shape[dim + 1 :])) for dim in range(4))
    layout = dataclasses.replace(input, strides=strides)
    check_shapes(np.prod(input.shape) == np.prod(output.shape) and layout.extent == output.extent)

    def reinterpret(x):
        memory = np.full(layout.extent, np.nan, x.dtype)
        source, result = (
            np.ndarray(tensor.shape, x.dtype, memory, 0, [stride * x.itemsize for stride in tensor.strides])
            for tensor in (layout, output)
        )
        source[...] = x
        return result

    return Operation("RESHAPE", [input], [output], reinterpret)


def create_rng(descriptor):
    seed, offset, output = descriptor.get_tensors("SEED OFFSET_DESC YDESC")
    check_shapes(all(tensor.dtype == "i8" and tensor.shape == (1, 1, 1, 1) for tensor in (seed, offset)))
    require(descriptor.get("DESC").get("DISTRIBUTION") == BERNOULLI, STATUS["NOT_SUPPORTED"])
    probability = descriptor.get("DESC").get("BERNOULLI_DIST_PROBABILITY")

    def sample(*words):
        return np.random.default_rng([word.item() for word in words]).random(output.shape) < probability

    return Operation("RNG", [seed, offset], [output], sample)


def create_attention(descriptor):
    *inputs, result, log_sums = descriptor.get_tensors(
        "QDESC KDESC VDESC SCALEDESC SEQ_LEN_QDESC? SEQ_LEN_KVDESC? ODESC STATSDESC?"
    )
    query, key, value = inputs[:3]
    check_shapes(key.shape[:3] == value.shape[:3] and key.shape[::3] == query.shape[::3])
    check_shapes(query.shape[1] % key.shape[1] == 0 and result.shape == (*query.shape[:3], value.shape[3]))
    check_shapes(log_sums is None or (log_sums.shape == (*query.shape[:3], 1) and log_sums.dtype == "f4"))
    for tensor in inputs[4:]:
        check_lengths(tensor, query.shape[0])

    def attend(q, k, v, scale, query_lengths, key_lengths):
        scores = q @ repeat_heads(k, q.shape[1]).mT * scale
        if key_lengths is not None:
            scores = np.where(np.arange(k.shape[2]) < key_lengths, scores, -np.inf)
        maxima = scores.max(-1, keepdims=True)
        weights = np.exp(scores - maxima)
        sums = weights.sum(-1, keepdims=True)
        rows = weights.astype(query.dtype).astype("f4") @ repeat_heads(v, q.shape[1]) / sums
        return poison_padding(rows, query_lengths), poison_padding(maxima + np.log(sums), query_lengths)

    return Operation("ATTENTION", inputs, [result, log_sums], attend)


def create_convolution(descriptor, names, target):
    """`names` has the attributes of the input, the weight and the output, and `target` is an index into those."""
    tensors, settings = descriptor.get_tensors(names), descriptor.get("CONV_DESC")
    input, weight, output = tensors
    padding, stride, dilation = map(settings.get_all, ("PRE_PADDINGS", "FILTER_STRIDES", "DILATIONS"))
    ndim, group_count = settings.get("SPATIAL_DIMS"), input.shape[1] // weight.shape[1]
    check_shapes({len(padding), len(stride), len(dilation), *(len(tensor.shape) - 2 for tensor in tensors)} == {ndim})
    require(ndim in (2, 3) and min(padding) >= 0 and min(stride + dilation) > 0, STATUS["BAD_PARAM"])
    require(settings.get_all("POST_PADDINGS") == padding, STATUS["NOT_SUPPORTED"])
    require(settings.get("CONV_MODE") == CROSS_CORRELATION, STATUS["BAD_PARAM"])
    require((descriptor.get("ALPHA"), descriptor.get("BETA")) == (1, 0), STATUS["BAD_PARAM"])
    require(DTYPES[settings.get("COMP_TYPE")] == np.promote_types(weight.dtype, "f4"), STATUS["BAD_PARAM"])
    padded_sizes = [size + 2 * margin for size, margin in zip(input.shape[2:], padding, strict=True)]
    sizes = (np.array(padded_sizes) - (np.array(weight.shape[2:]) - 1) * dilation - 1) // stride + 1
    check_shapes(output.shape == (input.shape[0], weight.shape[0], *sizes))
    check_shapes(input.shape[1] == group_count * weight.shape[1] and weight.shape[0] % group_count == 0)
    subscripts = ["ngcp", "gmc", "ngmp"]
    equation = f"{','.join(subscripts[:target] + subscripts[target + 1 :])}->{subscripts[target]}"

    def convolve(*sources):
        arrays = [*sources[:target], np.zeros(tensors[target].shape, sources[0].dtype), *sources[target:]]
        padded = np.pad(arrays[0], [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
        for tap in np.ndindex(weight.shape[2:]):
            starts = np.multiply(tap, dilation)
            views = [padded[..., *map(slice, starts, starts + sizes * stride, stride)], arrays[1][..., *tap], arrays[2]]
            shapes = [(input.shape[0], group_count, -1, sizes.prod()), (group_count, -1, weight.shape[1])]
            factors = [view.reshape(shapes[k % 2]) for k, view in enumerate(views) if k != target]
            views[target] += np.einsum(equation, *factors).reshape(views[target].shape)
        return arrays[target] if target else padded[..., *map(slice, padding, np.add(padding, input.shape[2:]))]

    sources = [tensor for k, tensor in enumerate(tensors) if k != target]
    return Operation(("INPUT_GRAD", "WEIGHT_GRAD", "CONVOLUTION")[target], sources, [tensors[target]], convolve)


CONSTRUCTORS = {
    "TENSOR": create_tensor,
    "OPERATION_POINTWISE": create_pointwise,
    "OPERATION_MATMUL": create_matmul,
    "OPERATION_REDUCTION": create_reduction,
    "OPERATION_RESHAPE": create_reshape,
    "OPERATION_RNG": create_rng,
    "OPERATION_SDPA_FWD": create_attention,
    "OPERATION_CONVOLUTION_FORWARD": lambda descriptor: create_convolution(descriptor, "X W Y", 2),
    "OPERATION_CONVOLUTION_BACKWARD_FILTER": lambda descriptor: create_convolution(descriptor, "X DW DY", 1),
    "OPERATION_CONVOLUTION_BACKWARD_DATA": lambda descriptor: create_convolution(descriptor, "DX W DY", 0),
}


def evaluate_graph(operations, arrays, rounds_to_tf32):
    """Run `operations` on `arrays`, which has the memory of each tensor that is not virtual, by uid."""
    produced_uids = {tensor.uid for operation in operations for tensor in operation.outputs if tensor}
    values = {uid: array for uid, array in arrays.items() if uid not in produced_uids}

    def load(tensor):
        value = values[tensor.uid]
        if rounds_to_tf32 and value.dtype == "f4":
            return ((value.view("u4") + 0x1000) & 0xFFFFE000).view("f4")
        return value.astype("f4") if value.itemsize == 2 else value

    pending = list(operations)
    while pending:
        operation = next(op for op in pending if all(tensor.uid in values for tensor in op.inputs if tensor))
        pending = [other for other in pending if other is not operation]
        results = operation.evaluate(*[tensor and load(tensor) for tensor in operation.inputs])
        for tensor, result in zip(operation.outputs, results if isinstance(results, tuple) else [results], strict=True):
            if tensor:
                values[tensor.uid] = np.broadcast_to(result, tensor.shape).astype(tensor.dtype)
            if tensor and not tensor.is_virtual:
                arrays[tensor.uid][...] = values[tensor.uid]
