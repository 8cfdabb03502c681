"""The batch, instance and local response normalization layers."""

import pytest

import ctensor
from ctensor import nn
from tests.support.fused_rows import check_norm
from tests.support.modules import assert_module_matches_torch
from tests.support.reference import assert_both_raise, assert_matches_torch, make_normal_array


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("BatchNorm2d(3)", (2, 3, 4, 5)),
        ("BatchNorm2d(3, momentum=None, bias=False)", (2, 3, 1, 1)),
        ("BatchNorm3d(3, affine=False, track_running_stats=False)", (2, 3, 2, 3, 2)),
        ("SyncBatchNorm(3)", (4, 3)),
        ("SyncBatchNorm.convert_sync_batchnorm(Sequential(BatchNorm2d(3, 0.1, bias=False), ReLU()))", (2, 3, 4, 5)),
        ("InstanceNorm1d(3)", (3, 7)),
        ("InstanceNorm1d(3, momentum=None, track_running_stats=True)", (2, 3, 7)),
        ("InstanceNorm2d(3, affine=True, track_running_stats=True)", (2, 3, 4, 5)),
        ("InstanceNorm3d(3, affine=True)", (2, 3, 2, 3, 2)),
        ("LocalResponseNorm(4, 0.5)", (2, 7, 3)),
        ("LocalResponseNorm(5, 0.5, 0.6, 2.0)", (2, 3, 4, 5)),
    ],
)
def test_norm_layer_matches_torch(expression, shape):
    assert_module_matches_torch(expression, make_normal_array(*shape))


@pytest.mark.parametrize("size", [1, 4, 5])
def test_cross_map_lrn_matches_torch_and_finite_differences(size):
    # PyTorch's gradient is not the derivative of its result.
    input = ctensor.tensor(make_normal_array(1, 7, 2, 1), dtype=ctensor.float64, requires_grad=True)
    assert ctensor.autograd.gradcheck(nn.CrossMapLRN2d(size, 0.5), input)
    assert_matches_torch(lambda T, x: T.nn.CrossMapLRN2d(size, 0.5)(x), make_normal_array(2, 7, 3, 2))


def test_instance_norm_rejects_unversioned_running_statistics():
    with pytest.raises(RuntimeError, match="track_running_stats=False"):
        nn.InstanceNorm1d(2).load_state_dict({"running_mean": ctensor.zeros(2)}, strict=False)


def test_instance_norm_warns_of_unused_feature_count():
    with pytest.warns(UserWarning, match="num_features"):
        assert nn.InstanceNorm1d(2)(ctensor.ones(3, 4)).shape == (3, 4)


def test_batch_norm_without_batch_count_updates_running_statistics():
    def compute_results(library):
        layer = library.nn.BatchNorm1d(3)
        layer.num_batches_tracked = None
        layer(library.tensor(make_normal_array(4, 3)))
        return layer.running_mean, layer.running_var

    assert_matches_torch(compute_results)


def test_batch_norm_on_meta_device_loads_unversioned_state_dict():
    module = nn.BatchNorm2d(2, affine=False, device="meta")
    module.load_state_dict({"running_mean": ctensor.zeros(2), "running_var": ctensor.ones(2)}, assign=True)
    assert module.num_batches_tracked.item() == 0


@pytest.mark.parametrize(
    ("expression", "shape", "message"),
    [
        ("BatchNorm2d(3)", (2, 3, 4), "4 dimensions"),
        ("SyncBatchNorm(3)", (3,), "at least 2 dimensions"),
        ("InstanceNorm2d(3)", (3, 4), "3 or 4 dimensions"),
        ("InstanceNorm1d(3)", (2, 3, 1), "more than 1 spatial element"),
        ("InstanceNorm1d(3, affine=True)", (2, 4, 5), "num_features=3"),
        ("LocalResponseNorm(3)", (2, 4), "at least 3 dimensions"),
    ],
)
def test_norm_layer_rejects_invalid_shape(expression, shape, message):
    assert_both_raise(lambda T: eval(expression, vars(T.nn))(T.ones(shape)), message)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_group_norm_matches_float64_for_small_groups(dtype):
    for group_count, shape in [
        (2, (700, 8)),
        (3, (41, 15)),
        (40, (9, 40, 5)),
        (5, (20, 10, 3, 3)),
        (33, (3, 66, 4, 8)),
    ]:
        for seed in (0, 2, 4):
            check_norm(group_count, shape, dtype, seed)


@pytest.mark.parametrize("kind", ["training", "eval", 1])
def test_norm_matches_float64_for_few_channels_last(kind):
    for seed, shape in enumerate([(2, 3, 32, 32), (3, 4, 15, 15), (1, 10, 64, 6), (2, 24, 12, 12), (1, 2, 128, 200)]):
        check_norm(kind, shape, ("float32", "bfloat16")[seed % 2], 2 * seed + 1)


def test_batch_norm_accepts_parameters_with_extra_dimensions():
    def normalize_input(library, x, weight):
        return library.nn.functional.batch_norm(x, weight[0], weight[0].abs(), weight, weight)

    assert_matches_torch(normalize_input, make_normal_array(4, 3, 2), make_normal_array(1, 3))


@pytest.mark.parametrize("shape", [(3, 1), (70, 5), (4, 30, 3)])
def test_weight_norm_matches_torch_for_any_slice_length(shape):
    def compute_grads(library, weight, grad):
        module = library.nn.Module()
        module.weight = library.nn.Parameter(weight + 2)
        library.nn.utils.parametrizations.weight_norm(module)
        return module.weight, library.autograd.grad(module.weight, list(module.parameters()), grad.cos())

    assert_matches_torch(compute_grads, make_normal_array(*shape), make_normal_array(*shape))
