"""One small model from each of torchvision's families. `architecture_worker` describes the interface.

Detection models are absent, because they need torchvision's compiled operators.
"""

import functools

import torchvision

from tests.ecosystem.vision_support import BothModes, create_random_tensor

models = torchvision.models
IMAGE_SHAPE, VIDEO_SHAPE = (3, 3, 64, 64), (2, 3, 4, 32, 32)
INPUT_SHAPES = {
    **dict.fromkeys(["mc3_18", "r2plus1d_18", "swin3d_t", "mvit"], VIDEO_SHAPE),
    "inception_v3": (2, 3, 299, 299),
    "raft_small": (2, 3, 128, 128),
    "s3d": (1, 3, 16, 224, 224),
}
REGISTERED_NAMES = """
    convnext_tiny deeplabv3_mobilenet_v3_large densenet121 efficientnet_b0 efficientnet_v2_s fcn_resnet50
    lraspp_mobilenet_v3_large mc3_18 mnasnet0_5 mobilenet_v2 mobilenet_v3_small r2plus1d_18 regnet_y_400mf resnet18
    resnext50_32x4d s3d shufflenet_v2_x0_5 squeezenet1_1 swin3d_t swin_t swin_v2_t
"""


def create_registered_model(name):
    is_segmentation = name in models.list_models(models.segmentation)
    return models.get_model(name, num_classes=10, **({"weights_backbone": None} if is_segmentation else {}))


def create_mvit():
    block = models.video.mvit.MSBlockConfig
    blocks = [
        block(1, 16, 16, [], [3, 3, 3], [], [1, 2, 2]),
        block(2, 16, 32, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 1, 1]),
    ]
    return models.video.MViT((32, 32), 4, blocks, True, False, True, True, num_classes=10)


FACTORIES = {
    **{name: functools.partial(create_registered_model, name) for name in REGISTERED_NAMES.split()},
    "googlenet": lambda: models.googlenet(num_classes=10, init_weights=False),
    "inception_v3": lambda: models.inception_v3(num_classes=10, init_weights=False),
    "maxvit": lambda: models.MaxVit((64, 64), 16, 2, [16, 32], [1, 2], 8, 0.1, num_classes=10),
    "mvit": create_mvit,
    "raft_small": models.optical_flow.raft_small,
    "vgg": lambda: models.vgg.make_layers(models.vgg.cfgs["A"], batch_norm=True),
    "vit": lambda: models.VisionTransformer(64, 16, 2, 2, 32, 64, 0.1, 0.1, num_classes=10),
}


def list_architectures():
    return sorted(FACTORIES)


def create_model(name):
    model = FACTORIES[name]()
    model = model if name == "raft_small" else BothModes(model)  # RAFT does not run in float64
    model.name = name
    return model


def iterate_models(name):
    yield functools.partial(create_model, name)


def iterate_inputs(model):
    shape = INPUT_SHAPES.get(model.name, IMAGE_SHAPE)
    names = ["image1", "image2"] if model.name == "raft_small" else ["x"]
    yield lambda: {name: create_random_tensor(*shape, seed=seed) for seed, name in enumerate(names)}
