"""Convert tensors and arrays to TensorBoard's `Summary` messages."""

import io
import json
import math
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from ctensor._core import Tensor

# TensorFlow's histogram bins: from 1e-12 to 1e20 in steps of 10%, for both signs.
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)
_DEFAULT_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])


def to_array(value: Any) -> np.ndarray:
    """Convert a tensor on any device, a number, an array or a sequence of those to an ndarray."""
    if isinstance(value, Tensor):
        is_narrow_float = value.is_floating_point() and value.itemsize < 4
        return (value.detach().float() if is_narrow_float else value.detach()).cpu().numpy()
    return np.asarray([*map(to_array, value)] if isinstance(value, list | tuple) else value)


def create_summary(tag: str, **fields: Any) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def create_tensor_summary(tag: str, plugin_name: str, values: Any) -> Summary:
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin_name))
    return create_summary(tag, tensor=make_tensor_proto(values), metadata=metadata)


def create_scalar_summary(tag: str, value: Any, new_style: bool = False, double_precision: bool = False) -> Summary:
    if (array := to_array(value)).size != 1:
        raise AssertionError(f"scalar_value must have one element, but got shape {list(array.shape)}")
    number = float(array.item())
    if new_style:
        return create_tensor_summary(tag, "scalars", np.array(number, np.float64 if double_precision else np.float32))
    return create_summary(tag, simple_value=number)


def create_histogram_summary(tag: str, values: Any, bins: Any, max_bins: int | None) -> Summary:
    array = to_array(values).astype(float).ravel()
    counts, edges = np.histogram(array, _DEFAULT_EDGES if isinstance(bins, str) and bins == "tensorflow" else bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not counts.any():
        raise ValueError(f"values must have an element within the bins, but got none among {array.size}")
    first, last = np.flatnonzero(counts)[[0, -1]]
    histogram = HistogramProto(
        min=array.min(),
        max=array.max(),
        num=array.size,
        sum=array.sum(),
        sum_squares=array @ array,
        bucket_limit=edges[first : last + 2].tolist(),  # right edges; an empty first bucket gives the left one
        bucket=[0, *counts[first : last + 1].tolist()],
    )
    return create_summary(tag, histo=histogram)


def create_image_grid(images: Any, dataformats: str, column_count: int = 8, min_row_count: int = 1) -> Image.Image:
    """Tile `images`, whose dimensions `dataformats` names. uint8 values are in [0, 255], and others in [0, 1]."""
    array, order = to_array(images), dataformats.upper()
    if len(order) != array.ndim or sorted(order) != sorted("NCHW"[4 - array.ndim :]):
        raise AssertionError(
            f"dataformats must order NCHW, CHW or HW, as shape {list(array.shape)} needs, but got {dataformats!r}"
        )
    array = array.transpose([order.index(letter) for letter in "NCHW"[4 - array.ndim :]])
    array = array.reshape((1,) * (4 - array.ndim) + array.shape)
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    if array.shape[1] == 1:
        array = array.repeat(3, 1)
    image_count, channel_count, height, width = array.shape
    column_count = min(column_count, image_count)
    row_count = max(math.ceil(image_count / column_count), min_row_count)
    array = np.pad(array, [(0, row_count * column_count - image_count), (0, 0), (0, 0), (0, 0)])
    tiles = array.reshape(row_count, column_count, channel_count, height, width).transpose(0, 3, 1, 4, 2)
    return Image.fromarray(tiles.reshape(row_count * height, column_count * width, channel_count))


def encode_png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def create_image_summary(tag: str, images: Any, dataformats: str) -> Summary:
    grid = create_image_grid(images, dataformats)
    fields = {"height": grid.height, "width": grid.width, "colorspace": len(grid.getbands())}
    return create_summary(tag, image=Summary.Image(encoded_image_string=encode_png(grid), **fields))


def render_figure(figure: Any, close: bool) -> np.ndarray:
    """Return the RGB pixels of a Matplotlib figure, in the order HWC."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    if close:
        pyplot.close(figure)
    return np.asarray(canvas.buffer_rgba())[..., :3]


def create_audio_summary(tag: str, samples: Any, sample_rate: int) -> Summary:
    if (array := to_array(samples).squeeze()).ndim != 1:
        raise AssertionError(f"snd_tensor must have one channel, but got shape {list(array.shape)}")
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, len(array), "NONE", ""))
        file.writeframes((array.clip(-1, 1) * 32767).astype("<i2").tobytes())
    fields = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(array), "content_type": "audio/wav"}
    return create_summary(tag, audio=Summary.Audio(encoded_audio_string=buffer.getvalue(), **fields))


def create_pr_curve_summary(tag: str, labels: Any, predictions: Any, threshold_count: int, weights: Any) -> Summary:
    is_positive, weights = to_array(labels).astype(float), to_array(1.0 if weights is None else weights)
    bucket_indices = np.floor(to_array(predictions) * (threshold_count - 1))

    def sum_from_each_threshold(values: np.ndarray) -> np.ndarray:
        sums, _ = np.histogram(bucket_indices, threshold_count, (0, threshold_count - 1), weights=values * weights)
        return sums[::-1].cumsum()[::-1]

    true_positives, false_positives = sum_from_each_threshold(is_positive), sum_from_each_threshold(1 - is_positive)
    negatives = false_positives[0] - false_positives, true_positives[0] - true_positives
    precision = true_positives / np.maximum(true_positives + false_positives, 1e-7)
    recall = true_positives / max(true_positives[0], 1e-7)
    curve = np.array([true_positives, false_positives, *negatives, precision, recall], np.float32)
    metadata = pr_curve_metadata.create_summary_metadata(None, None, threshold_count)
    return create_summary(tag, tensor=make_tensor_proto(curve), metadata=metadata)


def create_mesh_summary(tag: str, vertices: Any, colors: Any, faces: Any, config: Mapping[str, Any]) -> Summary:
    parts = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    arrays = {part: to_array(values).astype(np.float32) for part, values in parts.items() if values is not None}
    summary, components = Summary(), mesh_metadata.get_components_bitmask(arrays)
    for part, array in arrays.items():
        metadata = mesh_metadata.create_summary_metadata(
            tag, None, part, components, array.shape, json_config=json.dumps(config)
        )
        summary.value.add(
            tag=mesh_metadata.get_instance_name(tag, part), tensor=make_tensor_proto(array), metadata=metadata
        )
    return summary


def create_layout_summary(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Summary:
    message = layout_pb2.Layout()
    for category_title, charts in layout.items():
        category = message.category.add(title=category_title)
        for title, (chart_type, tags) in charts.items():
            if chart_type == "Margin":
                value, lower, upper = tags
                category.chart.add(title=title).margin.series.add(value=value, lower=lower, upper=upper)
            else:
                category.chart.add(title=title).multiline.tag.extend(tags)
    return create_tensor_summary("custom_scalars__config__", "custom_scalars", message.SerializeToString())


def create_hparams_summaries(
    values: Mapping[str, Any], metric_tags: Sequence[str], domains: Mapping[str, Sequence[Any]], run_name: str
) -> list[Summary]:
    """Return the experiment's configuration and the values of one run. A value of None is omitted."""
    values = {
        name: to_array(value).item() if isinstance(value, Tensor) else value
        for name, value in values.items()
        if value is not None
    }
    for name, value in values.items():
        if not isinstance(value, int | float | str | np.number | np.bool_):
            raise ValueError(f"hparam_dict[{name!r}] must be a number, a str or a tensor, but got {value!r}")
    declarations = [
        hparams.HParam(name, hparams.Discrete(domains[name]) if name in domains else None) for name in values
    ]
    configuration = hparams.hparams_config_pb(declarations, [*map(hparams.Metric, metric_tags)])
    return [configuration, hparams.hparams_pb(values, trial_id=run_name)]
