"""MultiheadAttention and the Transformer classes, compared with PyTorch."""

import numpy as np
import pytest
import torch

import ctensor
from tests.support.modules import assert_module_matches_torch, build_module
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close, make_random_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
PADDING_MASK = np.arange(5) >= np.array([5, 2, 4])[:, None]
CAUSAL_MASK = np.triu(np.ones((5, 5), bool), 1)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options, arguments",
    [
        ("0.25", "x, x, x"), ("batch_first=True", "x, x, x, attn_mask=bias[:, :3, :3].repeat(5, 1, 1)[:10]"),
        ("0.25, False", "y, x, x, padding"), ("add_bias_kv=True, add_zero_attn=True", "y, x, -x, padding"),
        ("kdim=3, vdim=2", "y, x[..., :3], x[..., 3:5], attn_mask=bias[0, :4], average_attn_weights=False"),
        ("", "x, x, x, attn_mask=causal, is_causal=True"), ("", "x, x, x, padding, attn_mask=causal, is_causal=True"),
        ("batch_first=True", "y[:, 0], x[:, 1], x[:, 2], padding[1], attn_mask=bias[:2, :4]"),
    ],
)  # fmt: skip
def test_multihead_attention_matches_pytorch(options, arguments, need_weights):
    def call_module(module, x, y, bias, padding, causal):
        return eval(f"module({arguments}, need_weights={need_weights})", locals())

    arrays = [make_random_array(RNG, shape) for shape in [(5, 3, 8), (4, 3, 8), (3, 5, 5)]]
    assert_module_matches_torch(
        f"MultiheadAttention(8, 2, {options})", *arrays, PADDING_MASK, CAUSAL_MASK, call=call_module
    )


@pytest.mark.parametrize("options", ["", "activation='gelu', norm_first=True, bias=False", "batch_first=True"])
def test_transformer_matches_pytorch_with_dropout(options):
    def call_module(model, src, tgt, padding, causal):
        src, tgt = (x.transpose(0, 1).contiguous() if model.batch_first else x for x in (src, tgt))
        return model(src, tgt, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    arrays = [make_random_array(RNG, (5, 3, 8)) for _ in range(2)]
    assert_module_matches_torch(
        f"Transformer(8, 2, 2, 2, 12, {options})", *arrays, PADDING_MASK, CAUSAL_MASK, call=call_module
    )


@pytest.mark.parametrize("head_count, is_left_padded", [(2, False), (2, True), (1, False)])
def test_encoder_inference_gives_pytorch_values_for_padding(head_count, is_left_padded):
    def run_encoder(library, x, padding):
        layer = f"TransformerEncoderLayer(4, {head_count}, 8, batch_first=True)"
        with library.no_grad():
            return build_module(library, f"TransformerEncoder({layer}, 2)").eval()(x, src_key_padding_mask=padding)

    padding = np.arange(50) >= RNG.integers(1, 48, 30)[:, None]
    assert_matches_torch(run_encoder, make_random_array(RNG, (30, 50, 4)), padding[:, :: -1 if is_left_padded else 1])


@pytest.mark.parametrize("training", [False, True])
def test_multihead_attention_output_has_pytorch_strides(training):
    def compute_strides(library):
        x, attention = library.ones(3, 5, 8), library.nn.MultiheadAttention(8, 2, batch_first=True).train(training)
        with library.no_grad():
            return attention(x, x, x)[0].stride()

    assert_matches_torch(compute_strides)


def test_multi_head_attention_forward_accepts_static_keys():
    def run_attention(library):
        library.manual_seed(0)
        x, weight, static = library.rand(4, 3, 6), library.rand(18, 6), library.rand(6, 7, 3)
        return library.nn.functional.multi_head_attention_forward(
            x, x, x, 6, 2, weight, None, None, None, True, 0.0, weight[:6], None, static_k=static, static_v=-static
        )

    assert_results_close(run_attention(ctensor), run_attention(torch))


@pytest.mark.parametrize(
    "expression",
    [
        "MultiheadAttention(8, 3)", "MultiheadAttention(0, 1)", "m(x, x[0], x[0])", "m(x[..., :4], x, x)",
        "m(x, x, x[:2])", "m(x, x[:, :2], x[:, :2])", "m(x, x, x, is_causal=True)", "m(x, x, x, x[0] > 0)",
        "m(x, x, x, attn_mask=x[0])", "m(x, x, x, x[:, :, 0].T.long())", "Transformer(8, 2, 1, 1, 4)(x, x[:, :2])",
        "TransformerEncoderLayer(8, 2, activation='x')",
    ],
)  # fmt: skip
def test_invalid_arguments_raise_as_in_pytorch(expression):
    assert_both_raise(
        lambda library: eval(
            expression, vars(library.nn) | {"m": library.nn.MultiheadAttention(8, 2), "x": library.ones(5, 3, 8)}
        )
    )


def test_mask_helpers_of_copied_layers_match_pytorch():
    def compute_masks(library):
        F, transformer = library.nn.functional, library.nn.modules.transformer
        query, padding = library.ones(2, 3, 4), library.tensor([[False, False, True], [False, True, True]])
        causal = library.ones(3, 3).triu(1).bool()
        additive = F._canonical_mask(causal, "mask", F._none_or_dtype(padding), "padding", library.float64)
        size = transformer._get_seq_len(query, True)
        results = [additive, transformer._detect_is_causal_mask(additive, None, size), F._none_or_dtype(None)]
        for mask in (None, causal, causal.repeat(4, 1, 1)):
            results += [library.nn.MultiheadAttention(4, 2).merge_masks(mask, item, query) for item in (None, padding)]
        return results

    assert_matches_torch(compute_masks)
