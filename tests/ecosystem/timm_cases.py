"""One small model from each of timm's model modules. `architecture_worker` describes the interface."""

import functools
import re

import timm

from tests.ecosystem.vision_support import BothModes, create_random_tensor

# Patterns in the names of models, from the smallest.
SIZE_PATTERNS = "test zepto atto femto pico nano xxs tiny _ti _t$ xs 050 b0 _s0 18 small _s$ 26 50"
IMAGE_SIZE = 64
DEPTH_OVERRIDES = [{"depths": (1, 1, 2, 1)}, {"layers": (1, 1, 2, 1)}, {"depth": 2}, {}]
WIDTH_OVERRIDES = [{"mlp_ratio": 0.05}, {"channel_multiplier": 0.1}, {"num_features": 192, "stem_size": 8}]


def get_size_rank(model_name):
    patterns = SIZE_PATTERNS.split()
    return next((rank for rank, pattern in enumerate(patterns) if re.search(pattern, model_name)), len(patterns))


def list_architectures():
    return [name for name in timm.list_modules() if timm.list_models(module=name)]


def create_model(model_name, **overrides):
    if timm.get_pretrained_cfg_value(model_name, "fixed_input_size") and overrides:
        overrides["img_size"] = IMAGE_SIZE
    return BothModes(timm.create_model(model_name, num_classes=10, drop_rate=0.1, **overrides))


def iterate_models(name):
    for model_name in sorted(timm.list_models(module=name), key=get_size_rank)[:2]:
        for overrides in DEPTH_OVERRIDES + WIDTH_OVERRIDES:
            yield functools.partial(create_model, model_name, **overrides)


def create_images(*shape):
    return {"x": create_random_tensor(*shape)}


def iterate_inputs(model):
    yield functools.partial(create_images, 3, 3, IMAGE_SIZE, IMAGE_SIZE)
    yield functools.partial(create_images, 3, 3, 96, 96)
    yield functools.partial(create_images, 2, *model.module.pretrained_cfg["input_size"])
