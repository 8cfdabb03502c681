"""Sample calls for convolutions, `unfold` and `fold`."""

from tests.opinfo.calls import Sample, call


def call_functional(name, /, *args, **kwargs):
    return call(f"nn.functional.{name}", *args, **kwargs).replace(kinds="fc")


CALLS = [
    call_functional("conv1d", Sample(2, 5), Sample(2, 1, 2), padding="same", groups=2),
    call_functional("conv2d", Sample(2, 4, 5, 4), Sample(2, 2, 3, 2), Sample(2), (2, 1), 1, 1, 2).replace(kinds="uifc"),
    call_functional("conv2d", Sample(0, 2, 3, 3), Sample(3, 2, 2, 2), Sample(3)),
    call_functional("conv3d", Sample(1, 2, 3, 2, 4), Sample(2, 2, 2, 1, 2), dilation=(1, 1, 2)),
    call_functional("conv_transpose1d", Sample(2, 2, 3), Sample(2, 3, 2), Sample(3), 3, 1, 2).replace(kinds="ifc"),
    call_functional("conv_transpose2d", Sample(2, 3, 2), Sample(2, 1, 2, 3), Sample(2), 2, groups=2),
    call_functional("conv_transpose3d", Sample(1, 2, 2, 1, 2), Sample(2, 2, 1, 2, 2), dilation=2, output_padding=1),
    call("convolution", Sample(1, 2, 4), Sample(2, 2, 2), None, [2], [1], [1], False, [0], 1).replace(kinds="f"),
    call_functional("unfold", Sample(2, 2, 4, 5), (2, 3), (2, 1), 1, (1, 2)).replace(kinds="bfc"),
    call_functional("fold", Sample(8, 6), (3, 4), 2).replace(kinds="bfc"),
]
