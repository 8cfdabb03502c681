"""The convolution operators' arguments and layouts, `unfold` and `fold`, and their layers."""

import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.modules import assert_module_matches_torch, build_module
from tests.support.reference import assert_matches_torch, make_normal_array


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("Conv1d(4, 6, 4, padding='same', groups=2, padding_mode='circular')", (2, 4, 9)),
        ("Conv1d(2, 3, 2, padding='valid', padding_mode='replicate')", (2, 9)),
        ("Conv2d(3, 4, (2, 3), padding='same', dilation=(3, 2), bias=False)", (2, 3, 6, 7)),
        ("Conv2d(3, 3, 3, 2, (1, 2), groups=3, padding_mode='reflect')", (3, 6, 7)),
        ("Conv3d(2, 3, 2, (1, 2, 1), 1)", (1, 2, 3, 4, 3)),
        ("ConvTranspose1d(4, 2, 3, 3, 1, 2, groups=2)", (2, 4, 5)),
        ("ConvTranspose2d(2, 3, 3, 2, bias=False, dilation=2)", (2, 3, 4)),
        ("ConvTranspose3d(2, 1, 2, 2)", (2, 2, 2, 3, 2)),
        ("Unfold((2, 3), 2, 1, (1, 2))", (2, 3, 5, 21)),
        ("Unfold(3, padding=4)", (2, 1, 12)),
        ("Fold((4, 5), 2, padding=1, stride=(2, 1))", (2, 8, 18)),
    ],
)
def test_layer_matches_torch(expression, shape):
    assert_module_matches_torch(expression, make_normal_array(*shape))
    actual, expected = (vars(build_module(library, expression)) for library in (ctensor, torch))
    names = [name for name in expected if name not in vars(torch.nn.Module())]
    assert [actual[name] for name in names] == [expected[name] for name in names]


@pytest.mark.parametrize("output_size", [(7, 10), (1, 2, 8, 9)])
def test_transposed_layer_returns_requested_output_size(output_size):
    assert_module_matches_torch(
        "ConvTranspose2d(2, 2, 3, 2)", make_normal_array(1, 2, 3, 4), call=lambda module, x: module(x, output_size)
    )


def test_reset_parameters_gives_same_values_in_channels_last():
    layer, expected = (build_module(ctensor, "Conv2d(3, 4, 2)") for _ in range(2))
    ctensor.manual_seed(1)
    layer.to(memory_format=ctensor.channels_last).reset_parameters()
    assert not layer.weight.is_contiguous()
    assert ctensor.equal(layer.weight, expected.weight)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Conv2d(3, 4, 1, groups=2)", "in_channels must be divisible by groups=2, but got 3"),
        ("Conv2d(4, 4, 1, groups=0)", "groups must be a positive integer, but got 0"),
        ("Conv1d(1, 1, 1, 2, 'same')", r"stride must be 1 with padding='same', but got \(2,\)"),
        ("Conv1d(1, 1, 1, padding='full')", "padding must be .* but got 'full'"),
        ("Conv1d(1, 1, 1, padding_mode='wrap')", "padding_mode must be .* but got 'wrap'"),
        ("ConvTranspose1d(1, 1, 1, padding_mode='reflect')", "padding_mode must be 'zeros'"),
        ("ConvTranspose1d(1, 1, 3, 2)(T.ones(1, 1, 4), [11])", r"output_size must be from \[9\] to \[10\]"),
        ("ConvTranspose1d(1, 1, 3, 2)(T.ones(1, 1, 4), [1, 9])", "output_size must have 1 or 3 elements"),
    ],
)
def test_layer_rejects_invalid_arguments(expression, message):
    with pytest.raises(ValueError, match=message):
        build_module(ctensor, expression)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("F.conv2d(x[0, 0], w)", r"input must have 3 \(unbatched\) or 4"),
        ("F.conv2d(x, w[0])", "input and weight must have 4 dimensions"),
        ("F.conv2d(x[:, :2], w)", "to have 3 channels, but got 2 channels"),
        ("F.conv2d(x, w, groups=0)", "groups must be positive, but got 0"),
        ("F.conv2d(x, w[:, :1], groups=3)", r"weight.shape\[0\] must be a positive multiple of groups=3"),
        ("F.conv2d(x, w[..., :0])", "weight must have a positive kernel size"),
        ("F.conv2d(x[..., :0], w, padding=2)", "input may be empty only in its batch or its channels"),
        ("F.conv2d(x, w, x[0, 0, 0])", r"bias must have shape \[4\]"),
        ("F.conv2d(x, w.double())", "weight must have the dtype"),
        ("F.conv2d(x, w, w[:, 0, 0, 0].half())", "bias must have the dtype"),
        ("F.conv2d(x, w.to('meta'))", "same device"),
        ("F.conv2d(x, w, stride=(1, 0))", r"stride must be positive .* but got \[1, 0\]"),
        ("F.conv2d(x, w, stride=(1, 1, 1))", "stride must be one int or 2 ints"),
        ("F.conv2d(x, w, padding=-1)", "padding must be non-negative"),
        ("F.conv2d(x, w, padding=2**62)", "padding must be non-negative and less than"),
        ("F.conv2d(x, w, padding='full')", "padding must be 'same', 'valid' or ints"),
        ("F.conv2d(x, w, stride=2, padding='same')", "stride must be 1 with padding='same'"),
        ("F.conv2d(x, w, dilation=3)", "Kernel size can't be greater than actual input size"),
        ("F.conv_transpose2d(w, w[:3], output_padding=1)", "output_padding must be smaller than either stride"),
        ("F.conv_transpose2d(w, w[:3], padding=3)", "must leave a non-negative output size"),
        ("F.conv_transpose1d(x[:1, :1, 0, :1].expand(1, 1, 2**40), w[:1, 0:1, 0], stride=2**30)", "fit in 64 bits"),
        ("ctensor.nn.grad.conv2d_input(x.shape, w, x)", r"output of the convolution must have shape \[2, 4, 3, 3\]"),
        ("F.unfold(x, 6)", r"kernel_size=\[6, 6\] .* must fit in the image"),
        ("F.unfold(x[:, :0], 2)", "only the batch may be empty"),
        ("F.fold(x[0], 3, 2)", "must be divisible by the product of kernel_size"),
        ("F.fold(x[0, :, :4], 3, 2)", r"input must have shape \[3, 4, 4\] for \[2, 2\] sliding blocks"),
    ],
)
def test_operator_rejects_invalid_arguments(expression, message):
    with pytest.raises(RuntimeError, match=message):
        eval(expression, {"F": F, "ctensor": ctensor, "x": ctensor.ones(2, 3, 5, 5), "w": ctensor.ones(4, 3, 3, 3)})


@pytest.mark.parametrize(("channel_count", "groups"), [(3, 1), (1, 1), (3, 3), (16, 16)])
@pytest.mark.parametrize("input_format", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("weight_format", ["contiguous_format", "channels_last"])
def test_convolution_result_has_torch_strides(input_format, weight_format, channel_count, groups):
    def get_strides(library):
        input = library.ones(2, channel_count, 5, 6).to(memory_format=getattr(library, input_format))
        weight = library.ones(2 * channel_count if groups == 1 else groups, channel_count // groups, 3, 3)
        weight = weight.to(memory_format=getattr(library, weight_format))
        sequence = library.ones(2, 7, 16).mT
        return [
            library.conv2d(input, weight, groups=groups).stride(),
            library.conv1d(sequence, library.ones(16, 1, 3), groups=16).stride(),
        ]

    assert get_strides(ctensor) == get_strides(torch)


def test_integer_convolution_is_exact_beyond_float64():
    input, weight = ctensor.tensor([[2**60 + 1, 3, -7]]), ctensor.tensor([[[3, 1]]])
    assert F.conv1d(input, weight, padding=1, stride=2).tolist() == [[2**60 + 1, 2]]
    assert F.conv_transpose1d(input, weight, padding=1).tolist() == [[2**60 + 10, -18]]


def test_grad_functions_match_torch():
    def compute_grads(library, input, weight, grad):
        options = {"stride": 2, "padding": 1, "groups": 2}
        return (
            library.nn.grad.conv2d_input(input.shape, weight, grad, **options),
            library.nn.grad.conv2d_weight(input, weight.shape, grad, **options),
        )

    assert_matches_torch(
        compute_grads, make_normal_array(2, 4, 6, 5), make_normal_array(6, 2, 3, 3), make_normal_array(2, 6, 3, 3)
    )


def test_convolution_with_frozen_weight_does_not_save_input():
    saved_shapes = []
    with ctensor.autograd.graph.saved_tensors_hooks(lambda x: saved_shapes.append(x.shape) or x, lambda x: x):
        F.conv1d(ctensor.ones(1, 2, 9, requires_grad=True), ctensor.ones(3, 2, 4))
    assert saved_shapes == [(3, 2, 4)]


@pytest.mark.parametrize("name", ["conv3d", "conv_transpose3d"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("batch_size", "groups", "kernel_size", "depth"),
    [(1, 1, 2, 4), (2, 1, 2, 4), (1, 2, 2, 4), (1, 1, 4, 4), (1, 1, 2, 1300)],
)
def test_conv3d_of_channels_last_input_has_pytorch_strides(name, dtype, batch_size, groups, kernel_size, depth):
    def compute_strides(library):
        input = library.ones(batch_size, 4, depth, 4, 4, dtype=getattr(library, dtype))
        weight = input.new_ones(4, 4 // groups, 2, kernel_size, kernel_size)
        return getattr(library, name)(input.to(memory_format=library.channels_last_3d), weight, groups=groups).stride()

    assert compute_strides(ctensor) == compute_strides(torch)
