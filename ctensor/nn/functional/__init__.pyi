# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import (
    Integer,
    Shape,
)
from ctensor.nn.functional._ctc import Lengths
from ctensor.nn.functional._linear_cross_entropy import LinearCrossEntropyOptions
from ctensor.nn.functional._margin_losses import Distance
from ctensor.nn.functional._pooling import Sizes

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "affine_grid",
    "alpha_dropout",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "celu_",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "elu_",
    "embedding",
    "embedding_bag",
    "feature_alpha_dropout",
    "fold",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "gaussian_nll_loss",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "grouped_mm",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_",
    "linear",
    "linear_cross_entropy",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "native_channel_shuffle",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pdist",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rms_norm",
    "rrelu",
    "rrelu_",
    "scaled_dot_product_attention",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
    "unfold",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

def sigmoid(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the logistic function `1 / (1 + exp(-input))`."""

def tanh(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the hyperbolic tangent of each element."""

def celu(input: Tensor, alpha: builtins.float = ..., inplace: builtins.bool = ...) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

def celu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `celu` in place."""

def elu(input: Tensor, alpha: builtins.float = ..., inplace: builtins.bool = ...) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

def elu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `elu` in place."""

def gelu(input: Tensor, approximate: str = ..., *, out: Any = ...) -> Tensor:
    """Return `input` times its standard normal CDF. `approximate="tanh"` uses the tanh approximation."""

def glu(input: Tensor, dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
    """Split `input` into halves `a` and `b` along `dim`, and return `a * sigmoid(b)`."""

def gumbel_softmax(
    logits: Tensor,
    tau: builtins.float = ...,
    hard: builtins.bool = ...,
    eps: builtins.float = ...,
    dim: builtins.int = ...,
    *,
    axis: builtins.int = ...,
) -> Tensor:
    """Sample from the Gumbel-softmax distribution with temperature `tau` along `dim`.

    With `hard`, the samples are one-hot, and have the gradient of the soft ones. `eps` has no effect."""

def hardshrink(input: Tensor, lambd: builtins.float = ..., *, out: Any = ...) -> Tensor:
    """Zero the elements whose magnitude is at most `lambd`."""

def hardsigmoid(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `input / 6 + 1 / 2`, clamped to [0, 1]."""

def hardswish(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `input * hardsigmoid(input)`."""

def hardtanh(
    input: Tensor, min_val: builtins.float = ..., max_val: builtins.float = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Clamp `input` to [min_val, max_val]. Unlike with `clamp`, the gradient at the bounds is zero."""

def hardtanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `hardtanh` in place."""

def leaky_relu(input: Tensor, negative_slope: builtins.float = ..., inplace: builtins.bool = ...) -> Tensor:
    """Return `input` where it is positive, and `negative_slope * input` elsewhere."""

def leaky_relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `leaky_relu` in place."""

def log_softmax(
    input: Tensor,
    dim: builtins.int | None = ...,
    _stacklevel: builtins.int = ...,
    dtype: DType | None = ...,
    *,
    axis: builtins.int | None = ...,
) -> Tensor:
    """Return the logarithm of `softmax` along `dim`, computed without underflow."""

def logsigmoid(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return `log(sigmoid(input))`, computed without underflow."""

def mish(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `input * tanh(softplus(input))`."""

def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return `leaky_relu` with the slopes in `weight`: one for all elements, or one per channel (dimension 1)."""

def relu(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return max(input, 0), element-wise."""

def relu6(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Clamp `input` to [0, 6]."""

def relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `relu` in place."""

def rrelu(
    input: Tensor,
    lower: builtins.float = ...,
    upper: builtins.float = ...,
    training: builtins.bool = ...,
    inplace: builtins.bool = ...,
) -> Tensor:
    """Return `leaky_relu` with slopes drawn uniformly from [lower, upper), or with their mean unless `training`."""

def rrelu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `rrelu` in place."""

def selu(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `1.0507 * elu(input, 1.6733)`, which preserves zero mean and unit variance."""

def selu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `selu` in place."""

def silu(input: Tensor, inplace: builtins.bool = ...) -> Tensor:
    """Return `input * sigmoid(input)`."""

def softmax(
    input: Tensor,
    dim: builtins.int | None = ...,
    _stacklevel: builtins.int = ...,
    dtype: DType | None = ...,
    *,
    axis: builtins.int | None = ...,
) -> Tensor:
    """Return `exp(input)`, normalized to sum to 1 along `dim`. `input` is first converted to `dtype`, if given."""

def softmin(
    input: Tensor,
    dim: builtins.int | None = ...,
    _stacklevel: builtins.int = ...,
    dtype: DType | None = ...,
    *,
    axis: builtins.int | None = ...,
) -> Tensor:
    """Return `softmax(-input)` along `dim`."""

def softplus(input: Tensor, beta: builtins.float = ..., threshold: builtins.float = ..., *, out: Any = ...) -> Tensor:
    """Return `log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` exceeds `threshold`."""

def softshrink(input: Tensor, lambd: builtins.float = ..., *, out: Any = ...) -> Tensor:
    """Reduce the magnitude of each element by `lambd`, to no less than zero."""

def softsign(input: Tensor) -> Tensor:
    """Return `input / (1 + abs(input))`."""

def tanhshrink(input: Tensor) -> Tensor:
    """Return `input - tanh(input)`."""

def threshold(input: Tensor, threshold: builtins.float, value: builtins.float, inplace: builtins.bool = ...) -> Tensor:
    """Replace the elements that are at most `threshold` with `value`."""

def threshold_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `threshold` in place."""

def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = ...,
    dropout_p: builtins.float = ...,
    is_causal: builtins.bool = ...,
    *,
    scale: builtins.float | None = ...,
    enable_gqa: builtins.bool = ...,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value`.

    The shapes are [..., L, E], [..., S, E] and [..., S, V], and `scale` defaults to 1 / sqrt(E). A bool `attn_mask` is
    True for the keys that a query attends to, and `is_causal` masks the keys after the query's position. A masked key
    or value has no effect, even if it is not finite, and a fully masked query gets zeros. `dropout_p` is the dropout
    probability of the attention weights. With `enable_gqa`, groups of query heads share a key and value head."""

def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, L] or [C, L], with `weight`. `conv2d` describes the parameters."""

def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, H, W] or [C, H, W], with `weight`, and add `bias` to each channel.

    `weight` has the shape [out_channels, C / groups, kernel_height, kernel_width]. Each of the `groups` groups of
    output channels reads one group of input channels. `stride`, `padding` and `dilation` are an int, or one for each
    spatial dimension. `padding` adds zeros on both sides; it may also be "valid" for none, or "same" to keep the
    input's size. The result is channels last if `input` or `weight` is."""

def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, D, H, W] or [C, D, H, W], with `weight`, as `conv2d` does."""

def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv1d` to `input`. `conv_transpose2d` describes the parameters."""

def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv2d` to `input`, and add `bias` to each channel.

    `weight` has the shape [C, out_channels / groups, kernel_height, kernel_width]. Each spatial size of the result is
    `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`."""

def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv3d` to `input`. `conv_transpose2d` describes the parameters."""

def fold(
    input: Tensor,
    output_size: Shape,
    kernel_size: Shape,
    dilation: Shape = ...,
    padding: Shape = ...,
    stride: Shape = ...,
) -> Tensor:
    """Sum the columns of `input` into images of height and width `output_size`. This is the transpose of `unfold`."""

def unfold(
    input: Tensor, kernel_size: Shape, dilation: Shape = ..., padding: Shape = ..., stride: Shape = ...
) -> Tensor:
    """Return the sliding windows of `input`, of shape [N, C, H, W] or [C, H, W], as the columns of a matrix.

    The result has the shape [N, C * kernel_height * kernel_width, window_count]. The parameters are those of `conv2d`."""

def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: builtins.int = ...,
    reduction: str = ...,
    zero_infinity: builtins.bool = ...,
) -> Tensor:
    """Return the negative log-likelihood of each target sequence, summed over its alignments with the frames.

    `log_probs` is a `log_softmax` of shape [T, N, C] or [T, C], and the gradient assumes so. `targets` is a padded
    [N, S] matrix, or the concatenated sequences. The lengths are read on the host. `reduction="mean"` first divides
    each loss by its target length. `zero_infinity` gives a zero loss and gradient to a target that has no alignment."""

def pairwise_distance(
    input: Tensor,
    other: Tensor,
    p: builtins.float = ...,
    eps: builtins.float = ...,
    keepdim: builtins.bool = ...,
    *,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return the `p`-norm of `input - other + eps` along the last dimension."""

def pdist(input: Tensor, p: builtins.float = ...) -> Tensor:
    """Return the `p`-norm distance between each pair of rows `i < j` of the matrix `input`, ordered by `i`."""

def alpha_dropout(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Set each element to the lower limit of `selu` with probability `p`, then restore zero mean and unit variance."""

def dropout(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Zero each element with probability `p` and divide the others by 1 - p, if `training` is True."""

def dropout1d(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, L] or [C, L]."""

def dropout2d(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, H, W]."""

def dropout3d(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, D, H, W] or [C, D, H, W]."""

def feature_alpha_dropout(
    input: Tensor, p: builtins.float = ..., training: builtins.bool = ..., inplace: builtins.bool = ...
) -> Tensor:
    """Apply `alpha_dropout` to whole channels (dimension 1) of each sample."""

def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: builtins.int | None = ...,
    max_norm: builtins.float | None = ...,
    norm_type: builtins.float = ...,
    scale_grad_by_freq: builtins.bool = ...,
    sparse: builtins.bool = ...,
) -> Tensor:
    """Return the rows of `weight` at the indices in `input`.

    The row `padding_idx` gets no gradient. `max_norm` first rescales, in `weight` itself, each selected row whose
    `norm_type`-norm exceeds it. `scale_grad_by_freq` divides a row's gradient by the number of its occurrences in
    `input`. With `sparse`, the gradient of `weight` is a sparse tensor of the selected rows."""

def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = ...,
    max_norm: builtins.float | None = ...,
    norm_type: builtins.float = ...,
    scale_grad_by_freq: builtins.bool = ...,
    mode: str = ...,
    sparse: builtins.bool = ...,
    per_sample_weights: Tensor | None = ...,
    include_last_offset: builtins.bool = ...,
    padding_idx: builtins.int | None = ...,
) -> Tensor:
    """Return the "sum", "mean" or "max" of the rows of `weight` in each bag of indices, without storing those rows.

    The bags are the rows of a 2-D `input`, or the ranges of a 1-D one that start at `offsets`. With
    `include_last_offset`, the last offset is the end of the last bag. `per_sample_weights` scales each term of a sum.
    The index `padding_idx` is skipped, and an empty bag gives zeros. `embedding` describes the other options.

    Example:
        >>> weight, indices = ctensor.tensor([[1.0], [2.0], [4.0]]), ctensor.tensor([0, 1, 2])
        >>> ctensor.nn.functional.embedding_bag(indices, weight, ctensor.tensor([0, 2]), mode="sum").tolist()
        [[3.0], [4.0]]"""

def one_hot(tensor: Tensor, num_classes: builtins.int = ...) -> Tensor:
    """Encode the class indices in `tensor` as one-hot int64 vectors along a new last dimension.

    `num_classes` is the size of that dimension. With -1, it is the largest index plus 1."""

def pad(input: Tensor, pad: Sequence[builtins.int], mode: str = ..., value: builtins.float | None = ...) -> Tensor:
    """Pad the trailing dimensions of `input`.

    `pad` holds a (before, after) pair for the last dimension, then one for the dimension before it, and so on. A
    negative count crops. With `mode="constant"` the new elements are `value`, by default 0. With "reflect", "replicate"
    or "circular" they are copied from `input`."""

def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = ...) -> Tensor:
    """Return `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`, along the last dimensions."""

def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = ..., bias: Tensor | None = ..., out_dtype: DType | None = ...
) -> Tensor:
    """Multiply the matrices of each group, as a mixture of experts does. A 3-D operand has one matrix per group.

    `offs` holds the end of each group along the rows of a 2-D `mat_a`, the columns of a 2-D `mat_b`, or their common
    dimension if both are 2-D. It is read on the host. Rows or columns of the result beyond its last value are zero."""

def linear(input: Tensor, weight: Tensor, bias: Tensor | None = ..., *, out: Any = ...) -> Tensor:
    """Return `input @ weight.T + bias`, where `weight` has the shape [out_features, in_features]."""

def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = ...,
    weight: Tensor | None = ...,
    reduction: str = ...,
    ignore_index: builtins.int | None = ...,
    label_smoothing: builtins.float = ...,
    options: LinearCrossEntropyOptions | None = ...,
) -> Tensor:
    """Return `cross_entropy(linear(input, linear_weight, linear_bias), target)`.

    `input` has shape [N, F] or [F], and `linear_weight` has shape [C, ..., F] for logits of shape [N, C, ...].
    `options` bounds the memory of the logits, if `target` holds class indices."""

def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the binary cross entropy between the probabilities `input` and `target`.

    Each element's loss is `-target * log(input) - (1 - target) * log(1 - input)`, times `weight`. The logarithms are
    clamped to at least -100."""

def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    pos_weight: Tensor | None = ...,
) -> Tensor:
    """Return `binary_cross_entropy` of `sigmoid(input)`, computed stably from the logits.

    `weight` scales each element's loss, and `pos_weight` only the term of the positive class."""

def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    ignore_index: builtins.int = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    label_smoothing: builtins.float = ...,
) -> Tensor:
    """Return the cross entropy between the logits `input` and `target`, with the classes along dimension 1.

    `target` holds class indices, or class probabilities if it has the shape of `input`. `weight` has one value per
    class. Samples whose target is `ignore_index` do not contribute. `label_smoothing` is the fraction of each target
    that is distributed uniformly over the classes; a negative value means 0. `reduction` is "mean", "sum" or "none".

    Example:
        >>> logits, target = ctensor.zeros(2, 4), ctensor.tensor([0, 3])
        >>> round(ctensor.nn.functional.cross_entropy(logits, target).item(), 4)
        1.3863"""

def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | builtins.float,
    full: builtins.bool = ...,
    eps: builtins.float = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the negative log-likelihood of `target` under a normal distribution with mean `input` and variance `var`.

    A variance below `eps` is replaced by `eps`, which does not stop its gradient. `full` adds `log(2 * pi) / 2`."""

def huber_loss(
    input: Tensor, target: Tensor, reduction: str = ..., delta: builtins.float = ..., weight: Tensor | None = ...
) -> Tensor:
    """Return the Huber loss: `error**2 / 2` below `delta`, and `delta * (abs(error) - delta / 2)` above."""

def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    log_target: builtins.bool = ...,
) -> Tensor:
    """Return the Kullback-Leibler terms `target * (log(target) - input)`, where `input` holds log-probabilities.

    With `log_target`, `target` holds log-probabilities too. `reduction="batchmean"` divides the sum by the size of
    dimension 0, which gives the mean divergence of the samples."""

def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    weight: Tensor | None = ...,
) -> Tensor:
    """Return the absolute error between `input` and `target`, reduced by `reduction`: "mean", "sum" or "none".

    `weight` scales each element's loss, and the mean then divides by its sum."""

def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    weight: Tensor | None = ...,
) -> Tensor:
    """Return the squared error between `input` and `target`, reduced by `reduction`: "mean", "sum" or "none".

    `weight` scales each element's loss, and the mean then divides by its sum."""

def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return each sample's mean of `binary_cross_entropy_with_logits` over the classes, along the last dimension."""

def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    ignore_index: builtins.int = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the negative log-likelihood of the classes in `target`, given log-probabilities along dimension 1.

    `weight` has one value per class. Samples whose target is `ignore_index` do not contribute. `reduction` is "mean",
    which divides by the total weight of the samples, "sum" or "none"."""

def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: builtins.bool = ...,
    full: builtins.bool = ...,
    size_average: builtins.bool | None = ...,
    eps: builtins.float = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the Poisson negative log-likelihood of `target`: `rate - target * log(rate)`.

    `input` is the logarithm of the rate, or unless `log_input` the rate, to which the logarithm adds `eps`. `full`
    adds Stirling's approximation of `log(target!)` where `target` exceeds 1."""

def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
    beta: builtins.float = ...,
) -> Tensor:
    """Return the smooth L1 loss: `error**2 / (2 * beta)` below `beta`, and `abs(error) - beta / 2` above."""

def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the logistic loss `log(1 + exp(-target * input))`, for a `target` of 1 or -1."""

def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: builtins.float = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return `1 - cosine` of each pair of rows whose `target` is 1, and `max(0, cosine - margin)` where it is -1."""

def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: builtins.float = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return the distance `input` where `target` is 1, and `max(0, margin - input)` where it is -1."""

def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: builtins.float = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return `max(0, margin - target * (input1 - input2))`. `target` is 1 where `input1` should rank higher, or -1."""

def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: builtins.int = ...,
    margin: builtins.float = ...,
    weight: Tensor | None = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return each sample's sum of `max(0, margin - input[target] + input[c]) ** p` over the other classes `c`.

    The sum is divided by the number of classes, and multiplied by `weight[target]`."""

def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return each sample's sum of `max(0, 1 - input[t] + input[c])` over its targets `t` and the other classes `c`.

    Each row of `target` lists class indices, up to its first -1. The sum is divided by the number of classes."""

def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: builtins.float = ...,
    p: builtins.float = ...,
    eps: builtins.float = ...,
    swap: builtins.bool = ...,
    size_average: builtins.bool | None = ...,
    reduce: builtins.bool | None = ...,
    reduction: str = ...,
) -> Tensor:
    """Return `triplet_margin_with_distance_loss` for the `pairwise_distance` with `p` and `eps`."""

def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = ...,
    margin: builtins.float = ...,
    swap: builtins.bool = ...,
    reduction: str = ...,
) -> Tensor:
    """Return `max(0, margin + distance(anchor, positive) - distance(anchor, negative))`.

    `distance_function` defaults to `pairwise_distance`. With `swap`, the distance from `positive` to `negative`
    replaces the second one where it is smaller."""

def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: builtins.int,
    num_heads: builtins.int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: builtins.bool,
    dropout_p: builtins.float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: builtins.bool = ...,
    key_padding_mask: Tensor | None = ...,
    need_weights: builtins.bool = ...,
    attn_mask: Tensor | None = ...,
    use_separate_proj_weight: builtins.bool = ...,
    q_proj_weight: Tensor | None = ...,
    k_proj_weight: Tensor | None = ...,
    v_proj_weight: Tensor | None = ...,
    static_k: Tensor | None = ...,
    static_v: Tensor | None = ...,
    average_attn_weights: builtins.bool = ...,
    is_causal: builtins.bool = ...,
) -> tuple[Tensor, Tensor | None]:
    """Compute what `nn.MultiheadAttention` does, from its weights and on inputs of shape [length, batch, features].

    `static_k` and `static_v`, of shape [batch * num_heads, length, head_dim], replace the projected key and value."""

def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    training: builtins.bool = ...,
    momentum: builtins.float = ...,
    eps: builtins.float = ...,
) -> Tensor:
    """Standardize each channel (dimension 1) of `input`, then multiply by `weight` and add `bias`.

    With `training`, this uses the batch's statistics, and moves `running_mean` and `running_var` toward them in place
    by the fraction `momentum`. Otherwise it uses the running statistics. `eps` is added to the variance."""

def cosine_similarity(
    input: Tensor, other: Tensor, dim: builtins.int = ..., eps: builtins.float = ..., *, axis: builtins.int = ...
) -> Tensor:
    """Return the cosine similarity of the vectors along `dim`. A norm below `eps` is replaced by `eps`."""

def group_norm(
    input: Tensor,
    num_groups: builtins.int,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: builtins.float = ...,
) -> Tensor:
    """Split the channels (dimension 1) of each sample into `num_groups` groups, and standardize each group.

    Then multiply by `weight` and add `bias`, which have one value per channel. `eps` is added to the variance."""

def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = ...,
    running_var: Tensor | None = ...,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    use_input_stats: builtins.bool = ...,
    momentum: builtins.float = ...,
    eps: builtins.float = ...,
) -> Tensor:
    """Standardize each channel (dimension 1) of each sample, then multiply by `weight` and add `bias`.

    With `use_input_stats`, this uses each sample's statistics, and moves `running_mean` and `running_var` toward their
    means in place by the fraction `momentum`. Otherwise it uses the running statistics. `eps` is added to the variance."""

def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[builtins.int],
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    eps: builtins.float = ...,
) -> Tensor:
    """Standardize `input` over its trailing `normalized_shape`, then multiply by `weight` and add `bias`.

    `eps` is added to the variance."""

def local_response_norm(
    input: Tensor, size: builtins.int, alpha: builtins.float = ..., beta: builtins.float = ..., k: builtins.float = ...
) -> Tensor:
    """Divide each element by `(k + alpha * m) ** beta`, where m is the mean square of `size` adjacent channels."""

def normalize(
    input: Tensor,
    p: builtins.float = ...,
    dim: Any = ...,
    eps: builtins.float = ...,
    out: Tensor | None = ...,
    *,
    axis: Any = ...,
) -> Tensor:
    """Divide the vectors along `dim` by their `p`-norms. A norm below `eps` is replaced by `eps`."""

def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[builtins.int],
    weight: Tensor | None = ...,
    eps: builtins.float | None = ...,
) -> Tensor:
    """Divide `input` by its root mean square over the trailing `normalized_shape`, then multiply by `weight`.

    `eps` is added to the mean square. It defaults to the machine epsilon of the computation's dtype."""

def adaptive_avg_pool1d(input: Tensor, output_size: builtins.int | Sequence[builtins.int | None]) -> Tensor:
    """Return the means of windows that divide the input evenly into `output_size`, where None keeps a size."""

def adaptive_avg_pool2d(input: Tensor, output_size: builtins.int | Sequence[builtins.int | None]) -> Tensor:
    """Return the means of windows that divide the input evenly into `output_size`, where None keeps a size."""

def adaptive_avg_pool3d(input: Tensor, output_size: builtins.int | Sequence[builtins.int | None]) -> Tensor:
    """Return the means of windows that divide the input evenly into `output_size`, where None keeps a size."""

def adaptive_max_pool1d(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def adaptive_max_pool1d_with_indices(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def adaptive_max_pool2d(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def adaptive_max_pool2d_with_indices(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def adaptive_max_pool3d(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def adaptive_max_pool3d_with_indices(
    input: Tensor, output_size: builtins.int | Sequence[builtins.int | None], return_indices: builtins.bool = ...
) -> Any:
    """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    count_include_pad: builtins.bool = ...,
    divisor_override: builtins.int | None = ...,
) -> Tensor:
    """Return the mean of each window.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    `count_include_pad` counts the zeros of the padding, and `divisor_override` replaces the count."""

def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    count_include_pad: builtins.bool = ...,
    divisor_override: builtins.int | None = ...,
    *,
    out: Any = ...,
) -> Tensor:
    """Return the mean of each window.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    `count_include_pad` counts the zeros of the padding, and `divisor_override` replaces the count."""

def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    count_include_pad: builtins.bool = ...,
    divisor_override: builtins.int | None = ...,
    *,
    out: Any = ...,
) -> Tensor:
    """Return the mean of each window.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    `count_include_pad` counts the zeros of the padding, and `divisor_override` replaces the count."""

def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = ...,
    output_ratio: builtins.float | Sequence[builtins.float] | None = ...,
    return_indices: builtins.bool = ...,
    _random_samples: Tensor | None = ...,
) -> Any:
    """Return the maxima of windows at random distances, which give `output_size`, or `output_ratio` of the input.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def fractional_max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = ...,
    output_ratio: builtins.float | Sequence[builtins.float] | None = ...,
    return_indices: builtins.bool = ...,
    _random_samples: Tensor | None = ...,
) -> Any:
    """Return the maxima of windows at random distances, which give `output_size`, or `output_ratio` of the input.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = ...,
    output_ratio: builtins.float | Sequence[builtins.float] | None = ...,
    return_indices: builtins.bool = ...,
    _random_samples: Tensor | None = ...,
) -> Any:
    """Return the maxima of windows at random distances, which give `output_size`, or `output_ratio` of the input.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def fractional_max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = ...,
    output_ratio: builtins.float | Sequence[builtins.float] | None = ...,
    return_indices: builtins.bool = ...,
    _random_samples: Tensor | None = ...,
) -> Any:
    """Return the maxima of windows at random distances, which give `output_size`, or `output_ratio` of the input.

    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def lp_pool1d(
    input: Tensor,
    norm_type: builtins.float,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    ceil_mode: builtins.bool = ...,
) -> Tensor:
    """Return `(sum of x ** norm_type) ** (1 / norm_type)` for each window. The gradient is 0 where the sum is."""

def lp_pool2d(
    input: Tensor,
    norm_type: builtins.float,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    ceil_mode: builtins.bool = ...,
) -> Tensor:
    """Return `(sum of x ** norm_type) ** (1 / norm_type)` for each window. The gradient is 0 where the sum is."""

def lp_pool3d(
    input: Tensor,
    norm_type: builtins.float,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    ceil_mode: builtins.bool = ...,
) -> Tensor:
    """Return `(sum of x ** norm_type) ** (1 / norm_type)` for each window. The gradient is 0 where the sum is."""

def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: builtins.bool = ...,
    return_indices: builtins.bool = ...,
) -> Any:
    """Return the maximum of each window. NaN propagates.

    `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
    With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
    flattened spatial dimensions."""

def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    output_size: Sequence[builtins.int] | None = ...,
) -> Tensor:
    """Return zeros with `input` at the `indices` that max pooling with the same arguments returned.

    `output_size` chooses among the sizes that pool to the size of `input`."""

def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    output_size: Sequence[builtins.int] | None = ...,
) -> Tensor:
    """Return zeros with `input` at the `indices` that max pooling with the same arguments returned.

    `output_size` chooses among the sizes that pool to the size of `input`."""

def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Sizes = ...,
    output_size: Sequence[builtins.int] | None = ...,
) -> Tensor:
    """Return zeros with `input` at the `indices` that max pooling with the same arguments returned.

    `output_size` chooses among the sizes that pool to the size of `input`."""

def interpolate(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = ...,
    scale_factor: builtins.float | Sequence[builtins.float] | None = ...,
    mode: str = ...,
    align_corners: builtins.bool | None = ...,
    recompute_scale_factor: builtins.bool | None = ...,
    antialias: builtins.bool = ...,
) -> Tensor:
    """Resize the dimensions after [batch, channels] to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear" (for a 3-D input), "trilinear" (5-D), or "bilinear",
    "bicubic" or "lanczos" (4-D). The last three accept `antialias`, which widens the filter when downsampling, and
    "lanczos" requires it. These and the nearest modes accept uint8. `align_corners` aligns the centers of the corner
    pixels instead of their edges. `recompute_scale_factor` samples at the ratio of the sizes, after rounding.

    Example:
        >>> ctensor.nn.functional.interpolate(ctensor.tensor([[[0.0, 4.0]]]), 4, mode="linear")
        tensor([[[0., 1., 3., 4.]]])"""

def upsample(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = ...,
    scale_factor: builtins.float | Sequence[builtins.float] | None = ...,
    mode: str = ...,
    align_corners: builtins.bool | None = ...,
) -> Tensor:
    """Call `interpolate`, with a deprecation warning."""

def upsample_bilinear(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = ...,
    scale_factor: builtins.float | Sequence[builtins.float] | None = ...,
) -> Tensor:
    """Call `interpolate` with `mode="bilinear"` and `align_corners=True`, with a deprecation warning."""

def upsample_nearest(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = ...,
    scale_factor: builtins.float | Sequence[builtins.float] | None = ...,
) -> Tensor:
    """Call `interpolate` with `mode="nearest"`, with a deprecation warning."""

def affine_grid(theta: Tensor, size: Sequence[builtins.int], align_corners: builtins.bool | None = ...) -> Tensor:
    """Return the grid with which `grid_sample` applies the affine maps `theta`, of shape [N, 2, 3] or [N, 3, 4].

    `size` is the shape of the sampled output. Pass the same `align_corners` to both functions."""

def channel_shuffle(input: Tensor, groups: builtins.int) -> Tensor:
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""

def grid_sample(
    input: Tensor, grid: Tensor, mode: str = ..., padding_mode: str = ..., align_corners: builtins.bool | None = ...
) -> Tensor:
    """Sample the images or volumes in `input` at the points in `grid`, of shape `[batch, *output size, 2 or 3]`.

    A point is (x, y) or (x, y, z), where x runs along the last dimension. The coordinates -1 and 1 are the edges of
    `input`, or with `align_corners` the centers of its outermost pixels. `mode` is "bilinear", "nearest" or, for
    images, "bicubic". `padding_mode` gives the values outside `input`: "zeros", "border" or "reflection"."""

def native_channel_shuffle(input: Tensor, groups: builtins.int) -> Tensor:
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""

def pixel_shuffle(input: Tensor, upscale_factor: builtins.int) -> Tensor:
    """Rearrange shape [..., C * r * r, H, W] to [..., C, H * r, W * r], where r is `upscale_factor`."""

def pixel_unshuffle(input: Tensor, downscale_factor: builtins.int) -> Tensor:
    """Rearrange shape [..., C, H * r, W * r] to [..., C * r * r, H, W], where r is `downscale_factor`."""
