"""`utils.tensorboard.SummaryWriter` writes what PyTorch's writes."""

import importlib
import io

import numpy as np
import pytest
import torch
from PIL import Image

import ctensor
from tests.support.processes import get_python_output

event_file_loader = pytest.importorskip("tensorboard.backend.event_processing.event_file_loader")
make_ndarray = importlib.import_module("tensorboard.util.tensor_util").make_ndarray
hparams_metadata = importlib.import_module("tensorboard.plugins.hparams.metadata")

VALUES = np.random.default_rng(0).random((10, 3, 4, 5), np.float32)


def create_writer(library, directory, **options):
    return importlib.import_module(f"{library.__name__}.utils.tensorboard").SummaryWriter(directory, **options)


def read_events(directory):
    """Return the run and the contents of each event."""
    return [
        (str(path.parent.relative_to(directory)), event)
        for path in sorted(directory.rglob("events.*"))
        for event in event_file_loader.LegacyEventFileLoader(str(path)).Load()
    ]


def decode_value(value):
    kind = value.WhichOneof("value")
    contents = getattr(value, kind)
    if kind == "image":
        return np.asarray(Image.open(io.BytesIO(contents.encoded_image_string))).ravel().tolist(), contents.width
    if kind == "histo":
        statistics = [contents.min, contents.max, contents.num, contents.sum, contents.sum_squares]
        return pytest.approx([*statistics, *contents.bucket_limit, *contents.bucket], 1e-5)
    if kind == "tensor":
        array = make_ndarray(contents)
        return array.tolist() if array.dtype == object else pytest.approx(array.ravel().tolist(), 1e-5)
    return contents


def test_summary_writer_matches_pytorch(tmp_path):
    def write_summaries(library):
        x = library.tensor(VALUES, requires_grad=True)
        with create_writer(library, directory := tmp_path / library.__name__, purge_step=3) as writer:
            writer.add_scalar("loss (train)", x[0, 0, 0, :1], library.tensor(4))
            writer.add_scalar("precise", 0.1, 5, new_style=True, double_precision=True)
            writer.add_scalars("a/b", {"first": 1, "second": library.tensor(2.5).bfloat16()}, 6)
            writer.add_tensor("tensor", x[0, 0].detach())
            for options in ({}, {"bins": 9, "max_bins": 4}, {"bins": "auto"}):
                writer.add_histogram("histogram", x - 0.5, **options)
            writer.add_image("color", x[0] * 1.5)
            writer.add_image("gray", (x[0, 0] * 255).byte(), dataformats="WH")
            writer.add_images("batch", x)
            writer.add_audio("audio", x.flatten() * 2, sample_rate=8000)
            writer.add_mesh("mesh", x[0, :1, :, :3].detach(), colors=(x[1, :1, :, :3] * 255).int())
            writer.add_text("text", "é *text*")
            writer.add_pr_curve("curve", x[0].flatten() > 0.5, x[1].flatten(), num_thresholds=5)
            writer.add_custom_scalars({"group": {"a": ["Multiline", ["x", "y"]], "b": ["Margin", ["x", "y", "z"]]}})
        return [
            (
                run,
                event.step,
                event.session_log.status,
                value and (value.tag, value.metadata.plugin_data.plugin_name),
                value,
            )
            for run, event in read_events(directory)
            for value in event.summary.value or [None]
        ]

    for (*actual_fields, actual), (*expected_fields, expected) in zip(
        *map(write_summaries, (ctensor, torch)), strict=True
    ):
        assert actual_fields == expected_fields
        if expected is not None:
            actual_contents = decode_value(actual)
            assert getattr(actual_contents, "expected", actual_contents) == decode_value(expected), expected.tag


def test_add_embedding_writes_the_files_of_pytorch(tmp_path):
    def write_embeddings(library):
        x = library.tensor(VALUES)
        with create_writer(library, directory := tmp_path / library.__name__) as writer:
            writer.add_embedding(x.flatten(1), range(10), x, 7, "a/b")
            writer.add_embedding(x[:2, 0, 0], [["a", 1], ["b", 2]], metadata_header=["name", "number"])
        files = {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*.[tp][sb][vt]*")}
        return files, np.asarray(Image.open(directory / "00007/a%2fb/sprite.png"))[:12].tolist()

    assert write_embeddings(ctensor) == write_embeddings(torch)


def test_summary_writer_stores_hparams_and_figures(tmp_path):
    from matplotlib.figure import Figure

    with create_writer(ctensor, tmp_path) as writer:
        writer.add_hparams({"lr": ctensor.tensor(0.5), "name": "a", "unset": None}, {"loss": 2}, {"name": ["a"]}, "run")
        writer.add_figure("figure", Figure((2, 1), 10))
        with pytest.raises(NotImplementedError, match="add_graph"):
            writer.add_graph(ctensor.nn.ReLU(), ctensor.ones(1))
    values = {(run, value.tag): value for run, event in read_events(tmp_path) for value in event.summary.value}
    content = values["run", hparams_metadata.SESSION_START_INFO_TAG].metadata.plugin_data.content
    hparams = hparams_metadata.parse_session_start_info_plugin_data(content).hparams
    assert (len(hparams), hparams["lr"].number_value, hparams["name"].string_value) == (2, 0.5, "a")
    assert values["run", "loss"].simple_value == 2 and values[".", "figure"].image.width == 20


def test_summary_writer_flushes_at_exit_and_does_not_import_pytorch(tmp_path):
    code = """if True:
        import sys
        from ctensor.utils.tensorboard import SummaryWriter
        writer = SummaryWriter(sys.argv[1], max_queue=1000)
        for step in range(200):
            writer.add_scalar("loss", step, step)
        print("torch" in sys.modules)
    """
    assert get_python_output(code, str(tmp_path)) == "False"
    assert [event.step for _, event in read_events(tmp_path)[1:]] == list(range(200))


def test_add_embedding_keeps_one_line_for_each_label(tmp_path):
    with create_writer(ctensor, tmp_path) as writer:
        writer.add_embedding(ctensor.ones(2, 3), metadata=["two\nlines", "a\ttab"])
    assert (tmp_path / "00000/default/metadata.tsv").read_text() == "two lines\na tab\n"
