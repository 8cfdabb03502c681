"""Each model type of transformers, from its default configuration scaled down by rules on the attribute names.

`architecture_worker` describes the interface.
"""

import dataclasses
import functools
import inspect
import math
import re

import numpy as np
import torch
import transformers
import transformers.modeling_layers  # imported before the fork, as are the next three
import transformers.modeling_utils
import transformers.processing_utils
from transformers.generation import GenerationMixin
from transformers.models.auto import modeling_auto

transformers.logging.set_verbosity(transformers.logging.CRITICAL)

# A model type is tested with the head of the first of these tasks that it has, or else without a head.
TASKS = """
    SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM IMAGE_TEXT_TO_TEXT MASKED_LM CAUSAL_LM CTC OBJECT_DETECTION DEPTH_ESTIMATION
    UNIVERSAL_SEGMENTATION SEMANTIC_SEGMENTATION IMAGE_CLASSIFICATION VIDEO_CLASSIFICATION AUDIO_CLASSIFICATION
"""
CLASS_TABLES = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS.split()]
CLASS_TABLES.append(modeling_auto.MODEL_MAPPING_NAMES)

VOCABULARY_SIZE, SEQUENCE_LENGTH, MAX_LAYER_COUNT = 512, 12, 4
LAYER_COUNT = re.compile(r"(.*_)?(num|n)_(hidden_|encoder_|decoder_)?layers?|(en|de)coder_layers|depth|num_blocks")
LAYER_INDICES = re.compile(r".*(_indexes|feature_layers?|layer_ids?|layers?_indices|layer_idx)")
HEAD_COUNT = re.compile(r"(?!.*(key_value|kv|linear|index|mamba)).*(_heads|n_head)")
KEY_HEAD_COUNT = re.compile(r"(?!linear|index).*(key_value|kv)_heads")
WIDTH = re.compile(
    r"(?!.*head_(dim|size)).*(hidden|intermediate|embed|embedding|ffn|mlp|projection|conv|output|model|emb|proj)"
    r"_(size|dim)s?(_mlp)?|d_(model|ff|inner)|n_(embd|inner)|dim|.*lora_rank|mamba_(n|num)_heads|lru_width"
)
EXPERT_COUNT = re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts")
LIMITS = {
    r"(?!type_).*vocab_size.*": VOCABULARY_SIZE,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|n_group|.*_layer_period": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers|.*_layer_offset": 1,
    r"sliding_window(_size)?|attention_chunk_size|(mamba_)?chunk_size|index_topk": 8,
    r"(mamba_d_|ssm_)?state(_size)?|num_queries": 16,
}
DERIVED_KEYS = {"out_features", "out_indices", "per_layer_config", "stage_names"}
MISSING_VALUES = {
    "vocab_size": VOCABULARY_SIZE, "pad_token_id": 0, "n_routed_experts": 4, "n_shared_experts": 1,
    "num_experts_per_tok": 2, "sliding_window": 8,
}  # fmt: skip


def shrink_integer(key, value, divisor):
    if re.search(r"token_(id|index)|_token_ids", key):
        return value if value < VOCABULARY_SIZE else VOCABULARY_SIZE // 2 + value % 251
    if WIDTH.fullmatch(key):
        return value // divisor if value >= 4 * divisor else value
    if HEAD_COUNT.fullmatch(key):
        return value // math.gcd(value, divisor)
    if EXPERT_COUNT.fullmatch(key):
        return min(value, 4)
    if key in ("depths", "num_blocks"):
        return min(value, 2)
    return min([value, *(limit for pattern, limit in LIMITS.items() if re.fullmatch(pattern, key))])


def select_layers(values):
    """Return the indices of the layers to keep: the first of each kind in the per-layer lists, and at least two."""
    layer_count = values.get("num_hidden_layers") or len(
        values.get("layer_types") or values.get("layers_block_type") or ()
    )
    if type(layer_count) is not int:
        return 0, [0, 1]
    lists = [value for value in values.values() if isinstance(value, list | tuple) and len(value) == layer_count]
    kinds = [repr(kind) for kind in zip(*lists, strict=True)]
    return layer_count, sorted({0, 1, *map(kinds.index, kinds)})[:MAX_LAYER_COUNT]


def shrink_values(values, divisor, keeps_depth):
    """Return the dictionary of a configuration with its widths divided by `divisor`, and its counts limited."""
    layer_count, layers = select_layers(values)
    result = {}
    for key, value in values.items():
        is_list = isinstance(value, list | tuple)
        items = list(value) if is_list else [value]
        if isinstance(value, dict) and str(key).endswith(("config", "_args")):
            items = [shrink_values(value, divisor, keeps_depth)]
        elif all(type(item) is int for item in items):
            items = [shrink_integer(key, item, divisor) for item in items]
            if not keeps_depth and LAYER_COUNT.fullmatch(key):
                items = [min(item, len(layers)) for item in items]
            elif not keeps_depth and LAYER_INDICES.fullmatch(key):
                items = [item % len(layers) for item in items]
        if is_list and not keeps_depth and len(items) == layer_count > MAX_LAYER_COUNT:
            items = [items[index] for index in layers]
        result[key] = items if is_list else items[0]

    heads_key = next((key for key in ("num_attention_heads", "num_heads", "n_heads") if values.get(key)), None)
    for key in filter(KEY_HEAD_COUNT.fullmatch, values):
        if type(values[key]) is type(values.get(heads_key)) is int:
            is_grouped = values[key] < values[heads_key]
            result[key] = math.gcd(result[heads_key], values[key] // divisor or 1) if is_grouped else result[heads_key]
    if not keeps_depth and type(values.get("image_size")) is type(values.get("patch_size")) is int:
        result["image_size"] = min(values["image_size"], max(64, 8 * values["patch_size"]))
    return result


def complete_values(values):
    """Return the dictionary of a configuration with missing values filled in, and dependent values made consistent."""
    values = {
        key: complete_values(value) if key.endswith("config") and isinstance(value, dict) else value
        for key, value in values.items()
        if key not in DERIVED_KEYS
    }
    width, head_count = values.get("hidden_size"), values.get("num_attention_heads")
    if type(width) is type(head_count) is int:
        values["num_attention_heads"] = head_count = math.gcd(head_count, width // 2)
        dependent_values = {
            "head_dim": width // head_count,
            "num_key_value_heads": head_count,
            "upsample_groups": width,
        }
        if values.get("mamba_n_heads") and values.get("mamba_expand"):
            dependent_values["mamba_d_head"] = values["mamba_expand"] * width // values["mamba_n_heads"]
        if "axial_pos_embds_dim" in values:
            dependent_values["axial_pos_embds_dim"] = [width // 2] * 2
        values |= {key: value for key, value in dependent_values.items() if key in values}
    return values | {key: value for key, value in MISSING_VALUES.items() if values.get(key, value) is None}


def create_model(name, max_divisor, keeps_depth, uses_derived_values, is_completed=False):
    config_class = transformers.CONFIG_MAPPING[name]
    default_config = config_class()
    values = default_config.to_dict()
    widths = [
        getattr(config, "hidden_size", None)
        for config in (default_config, *(getattr(default_config, key, None) for key in config_class.sub_configs))
    ]
    width = min((width for width in widths if type(width) is int and width >= 256), default=256)
    if not uses_derived_values:
        fields = {field.name for field in dataclasses.fields(config_class) if field.default is not None}
        values = {key: value for key, value in values.items() if key in fields or key in config_class.sub_configs}
    divisor = min(max_divisor, 2 ** int(math.log2(width / 64)))
    class_names = next(table[name] for table in CLASS_TABLES if name in table)
    model_class = getattr(transformers, class_names if isinstance(class_names, str) else class_names[0])
    values = shrink_values(values, divisor, keeps_depth)
    return model_class(config_class(**(complete_values(values) if is_completed else values)))


def list_architectures():
    return sorted({name for table in CLASS_TABLES for name in table})


def iterate_models(name):
    for arguments in [(64, False, True), (8, False, False), (16, True, True), (1, False, False)]:
        yield functools.partial(create_model, name, *arguments)
    yield functools.partial(create_model, name, 64, False, True, is_completed=True)


def create_floats(*shape):
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))


def get_setting(config, *names, default=None):
    """Return the first of the attributes `names` that `config` or one of its parts has."""
    part_names = ("vision_config", "audio_config", "encoder_config", "backbone_config")
    parts = [*(getattr(config, name, None) for name in part_names), config]
    return next((value for part in parts for name in names if (value := getattr(part, name, None))), default)


def create_text_inputs(model, parameters):
    token_ids = torch.from_numpy(np.random.default_rng(0).integers(4, 30, (2, SEQUENCE_LENGTH)))
    inputs = {}
    if "input_ids" in parameters:
        inputs = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids)}
        inputs["attention_mask"][1, :3] = 0
    if "decoder_input_ids" in parameters:
        inputs["decoder_input_ids"] = token_ids[:, :5]
    return inputs


def create_image_inputs(model, parameters):
    config = model.config
    if "image_grid_thw" in parameters:
        patch_size, frame_count = (
            get_setting(config, "patch_size"),
            get_setting(config, "temporal_patch_size", default=1),
        )
        return {
            "pixel_values": create_floats(2 * 16, 3 * frame_count * patch_size**2),
            "image_grid_thw": torch.tensor([[1, 4, 4]] * 2),
        }
    size = get_setting(config, "image_size", default=64)
    size = [size, size] if isinstance(size, int) else list(size)
    frames = [get_setting(config, "num_frames")] if get_setting(config, "num_frames") else []
    inputs = {"pixel_values": create_floats(2, *frames, get_setting(config, "num_channels", default=3), *size)}
    return inputs | ({"image_sizes": torch.tensor([size] * 2)} if "image_sizes" in parameters else {})


def create_multimodal_inputs(model, parameters):
    """Return an image and text for each example. The text holds a token for each image feature, if it needs them."""
    images, text = create_image_inputs(model, parameters), create_text_inputs(model, parameters)
    if (token_id := getattr(model.config, "image_token_id", None)) is not None:
        with torch.no_grad():
            features = model.get_image_features(**images, return_dict=True).pooler_output
        token_count = sum(part.numel() // part.shape[-1] for part in features) // 2
        image_ids = torch.full((2, token_count), token_id)
        text["input_ids"] = torch.cat([text["input_ids"][:, :5], image_ids, text["input_ids"][:, 5:]], 1)
        text["attention_mask"] = torch.cat([text["attention_mask"], torch.ones_like(image_ids)], 1)
        for name in {"mm_token_type_ids", "token_type_ids"} & set(parameters):
            text[name] = (text["input_ids"] == token_id).long()
    return images | text


def create_audio_inputs(model, parameters, name, shape):
    return create_text_inputs(model, set(parameters) - {"input_ids"}) | {name: create_floats(2, *shape)}


def iterate_inputs(model):
    parameters = inspect.signature(model.forward).parameters
    if "pixel_values" in parameters:
        yield functools.partial(create_multimodal_inputs, model, parameters)
    bin_count = get_setting(model.config, "num_mel_bins", "feature_projection_input_dim", default=80)
    frame_count = 2 * get_setting(model.config, "max_source_positions", default=32)
    audio_shapes = {"input_values": [(4000,), (1, 4000)], "input_features": [(64, bin_count), (bin_count, frame_count)]}
    for shape in audio_shapes.get(model.main_input_name, ()):
        yield functools.partial(create_audio_inputs, model, parameters, model.main_input_name, shape)
    yield functools.partial(create_text_inputs, model, parameters)
    if model.main_input_name == "past_values":
        shape = (get_setting(model.config, "context_length"), get_setting(model.config, "num_input_channels"))
        yield lambda: {"past_values": create_floats(2, *filter(None, shape))}


def generate_tokens(model, inputs):
    """Return three steps of greedy decoding, which exercise the model's cache."""
    inputs = {name: value for name, value in inputs.items() if name != "decoder_input_ids"}
    options = {"max_new_tokens": 3, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return GenerationMixin.generate(model, **inputs, **options)
