"""Interpolation, grid sampling and the shuffles."""

from tests.opinfo.calls import Sample, call


def call_functional(name, *args, kinds="f", **kwargs):
    return call(f"nn.functional.{name}", *args, **kwargs).replace(kinds=kinds)


def make_grid(*shape):
    """Return coordinates that every dtype represents, and that lie between pixels, where the gradient is continuous."""
    return Sample(*shape, transform=lambda a: (a.clip(-1.4, 1.4) * 4).round() / 4 + 1 / 16)


CALLS = [
    call_functional("interpolate", Sample(2, 2, 3, 4), scale_factor=1.5, kinds="uf"),
    call_functional("interpolate", Sample(1, 2, 3, 5), (5, 3), mode="bicubic", kinds="uf"),
    call_functional("interpolate", Sample(1, 1, 2, 3, 2), (3, 2, 4), mode="trilinear", align_corners=True),
    call_functional("grid_sample", Sample(2, 3, 2, 4), make_grid(2, 2, 3, 2), align_corners=False),
    call("grid_sampler", Sample(1, 2, 2, 3, 2), make_grid(1, 1, 2, 2, 3), 0, 2, True).replace(kinds="f"),
    call_functional("affine_grid", Sample(2, 2, 3), (2, 1, 2, 3), False),
    call("affine_grid_generator", Sample(1, 3, 4), (1, 1, 2, 3, 2), True).replace(kinds="f"),
    call("pixel_shuffle", Sample(2, 4, 1, 3), 2),
    call("pixel_unshuffle", Sample(2, 4, 2), 2),
    call("channel_shuffle", Sample(2, 6, 2), 3),
    call("constant_pad_nd", Sample(2, 3), (1, -1, 0, 2)),
    *(call_functional(f"upsample{suffix}", Sample(1, 1, 2, 3), 4) for suffix in ("", "_nearest", "_bilinear")),
]
