"""The steps of a 12-layer transformer need few launches, and never wait for the GPU."""

import ctensor
from benchmarks.gpu_models import GPTShape, create_gpt_decoding_step, create_gpt_training_step
from tests.cuda import mock_driver
from tests.cuda.mock_driver import controls
from tests.cuda.support import requires_mock_driver

pytestmark = requires_mock_driver
# Sequences and heads are too large for the kernels that compute a small attention in one launch.
SHAPE = GPTShape(vocabulary_size=64, context_length=40, width=32, head_count=2, layer_count=12)


def count_launches_without_waiting(run_step):
    """Return the kernels, library calls, fills and copies of a step after the first."""
    run_step()
    sync_count, operation_count = mock_driver.get_host_sync_count(), controls.get_operation_count()
    result = run_step()
    assert mock_driver.get_host_sync_count() == sync_count
    launch_count = controls.get_operation_count() - operation_count
    assert result.cpu().isfinite().all()
    return launch_count


def test_training_step_takes_at_most_600_launches():
    assert count_launches_without_waiting(create_gpt_training_step(ctensor, SHAPE, 1, "float32")) <= 600


def test_decoded_token_takes_at_most_200_launches():
    assert count_launches_without_waiting(create_gpt_decoding_step(ctensor, SHAPE, "float32")) <= 200
