"""`SummaryWriter`."""

import atexit
import math
import os
import re
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.tensorflow_stub.io import gfile
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ctensor.utils.tensorboard import _summaries

__all__ = ["SummaryWriter"]

_SEPARATORS = str.maketrans("\t\r\n", "   ")


def _write_file(path: str, contents: bytes) -> None:
    with gfile.GFile(path, "wb") as file:  # which accepts a URL, as the event files do
        file.write(contents)


def _encode_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Return tab-separated values. The projector reads no quoting, so a separator within a label becomes a space."""
    return "".join("\t".join(str(cell).translate(_SEPARATORS) for cell in row) + "\n" for row in rows).encode()


class SummaryWriter:
    """Write summaries to an event file in `log_dir`, by default "runs/<time>_<host><comment>", from a thread.

    TensorBoard hides earlier events from step `purge_step` on. Up to `max_queue` events wait for the thread, which
    flushes every `flush_secs` seconds and when the program ends.

    A value may be a tensor on any device, an ndarray or a number. `global_step` is its step, and `walltime` its time
    in seconds since the epoch, by default now.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.purge_step, self.max_queue = purge_step, max_queue
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        self._file_writers: dict[str, EventFileWriter] = {}  # by the run's path within `log_dir`
        self._projector_config = ProjectorConfig()
        file_writer = self._get_file_writer("")
        if purge_step is not None:
            file_writer.add_event(Event(wall_time=time.time(), step=purge_step, file_version="brain.Event:2"))
            restart = SessionLog(status=SessionLog.START)
            file_writer.add_event(Event(wall_time=time.time(), step=purge_step, session_log=restart))

    def _get_file_writer(self, run: str) -> EventFileWriter:
        if run not in self._file_writers:
            directory = f"{self.log_dir}/{run}".removesuffix("/")
            self._file_writers[run] = EventFileWriter(directory, self.max_queue, self.flush_secs, self.filename_suffix)
            atexit.register(self._file_writers[run].close)
        return self._file_writers[run]

    def _add_summary(self, summary: Any, step: int | None, walltime: float | None = None, run: str = "") -> None:
        event = Event(summary=summary, wall_time=time.time() if walltime is None else walltime, step=int(step or 0))
        self._get_file_writer(run).add_event(event)

    def _close_run(self, run: str) -> None:
        file_writer = self._file_writers.pop(run)
        atexit.unregister(file_writer.close)
        file_writer.close()

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return `log_dir`."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Add one number. With `new_style` it is stored as a tensor, in float64 if `double_precision` is set too."""
        summary = _summaries.create_scalar_summary(tag, scalar_value, new_style, double_precision)
        self._add_summary(summary, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add numbers to the one chart `main_tag`, each in a run of its own."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._add_summary(_summaries.create_scalar_summary(main_tag, value), global_step, walltime, run)

    def add_tensor(self, tag: str, tensor: Any, global_step: int | None = None, walltime: float | None = None) -> None:
        """Add all values of `tensor`."""
        self._add_summary(
            _summaries.create_tensor_summary(tag, "tensor", _summaries.to_array(tensor)), global_step, walltime
        )

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Add a histogram. `bins` is "tensorflow" or as in `numpy.histogram`; they are merged to about `max_bins`."""
        self._add_summary(_summaries.create_histogram_summary(tag, values, bins, max_bins), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Add an image whose dimensions `dataformats` names. uint8 values are in [0, 255], and others in [0, 1]."""
        self._add_summary(_summaries.create_image_summary(tag, img_tensor, dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Add a batch of images as one grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Add a Matplotlib figure, or a list of them, as an image, and by default close it."""
        images = [_summaries.render_figure(item, close) for item in (figure if isinstance(figure, list) else [figure])]
        self.add_image(tag, images, global_step, walltime, "NHWC")

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Add one channel of samples, clipped to [-1, 1]."""
        self._add_summary(_summaries.create_audio_summary(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Add Markdown text."""
        self._add_summary(text_pb(f"{tag}/text_summary", [text_string]), global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Add the precision-recall curve of the probabilities `predictions`, at up to 127 thresholds."""
        summary = _summaries.create_pr_curve_summary(tag, labels, predictions, min(num_thresholds, 127), weights)
        self._add_summary(summary, global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: dict[str, Any] | None = None,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a batch of meshes or point clouds. `vertices`, `colors` and `faces` have the shape (batch, count, 3)."""
        summary = _summaries.create_mesh_summary(tag, vertices, colors, faces, config_dict or {})
        self._add_summary(summary, global_step, walltime)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Define charts of several scalars, as `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self._add_summary(_summaries.create_layout_summary(layout), None)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Add hyperparameters and the resulting metrics as the run `run_name`, by default the current time."""
        run = run_name or str(time.time())
        summaries = _summaries.create_hparams_summaries(hparam_dict, [*metric_dict], hparam_domain_discrete or {}, run)
        summaries += [_summaries.create_scalar_summary(tag, value) for tag, value in metric_dict.items()]
        for summary in summaries:
            self._add_summary(summary, global_step, run=run)
        self._close_run(run)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Add the rows of `mat` to the projector, each with a label from `metadata` and an NCHW image from `label_img`.

        With `metadata_header`, a label has one value for each of those columns.
        """
        if (matrix := _summaries.to_array(mat)).ndim != 2:
            raise AssertionError(f"mat must be a matrix, but got shape {list(matrix.shape)}")
        for name, labels in (("metadata", metadata), ("label_img", label_img)):
            if labels is not None and len(labels) != len(matrix):
                raise AssertionError(f"{name} must have {len(matrix)} items, as mat has rows, but got {len(labels)}")
        step = str(int(global_step or 0)).zfill(5)
        directory = step + "/" + re.sub(r"[%/\\]", lambda match: f"%{ord(match[0]):02x}", tag)
        embedding: dict[str, Any] = {"tensor_name": f"{tag}:{step}", "tensor_path": f"{directory}/tensors.tsv"}
        gfile.makedirs(f"{self.log_dir}/{directory}")
        _write_file(f"{self.log_dir}/{directory}/tensors.tsv", _encode_rows(matrix.tolist()))
        if metadata is not None:
            embedding["metadata_path"] = path = f"{directory}/metadata.tsv"
            rows = [metadata_header, *metadata] if metadata_header else zip(metadata, strict=True)
            _write_file(f"{self.log_dir}/{path}", _encode_rows(rows))
        if label_img is not None:
            side = math.ceil(math.sqrt(len(matrix)))
            sprite, path = _summaries.create_image_grid(label_img, "NCHW", side, side), f"{directory}/sprite.png"
            embedding["sprite"] = {"image_path": path, "single_image_dim": [size // side for size in sprite.size]}
            _write_file(f"{self.log_dir}/{path}", _summaries.encode_png(sprite))
        self._projector_config.embeddings.add(**embedding)
        _write_file(f"{self.log_dir}/projector_config.pbtxt", str(self._projector_config).encode())

    def add_graph(self, model: Any, input_to_model: Any = None, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise NotImplementedError, since the graph would come from TorchScript's tracer."""
        raise NotImplementedError("ctensor does not support SummaryWriter.add_graph, which needs jit.trace")

    def flush(self) -> None:
        """Write all pending events."""
        for file_writer in self._file_writers.values():
            file_writer.flush()

    def close(self) -> None:
        """Write all pending events and close the files. A later summary starts a new file."""
        for run in list(self._file_writers):
            self._close_run(run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
