"""The mock driver's rules for stream capture, which the tests of graphs rely on."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda.bindings import driver

import ctensor
from ctensor.cuda._driver.bindings import call_driver
from tests.cuda.support import requires_mock_driver

pytestmark = requires_mock_driver
GLOBAL, THREAD_LOCAL, RELAXED = map(driver.CUstreamCaptureMode, range(3))
LEGACY_STREAM = 1


@pytest.fixture
def address():
    x = ctensor.empty(16, dtype=ctensor.uint8, device="cuda")
    ctensor.cuda.synchronize()
    yield x.data_ptr()


def get_status(result):
    return result[0].name.removeprefix("CUDA_").removeprefix("ERROR_").removeprefix("STREAM_CAPTURE_")


def begin_capture(mode=GLOBAL, flags=1):
    stream = call_driver("cuStreamCreate", flags)
    call_driver("cuStreamBeginCapture", stream, mode)
    return stream


def record_event(stream):
    event = call_driver("cuEventCreate", 0)
    call_driver("cuEventRecord", event, stream)
    return event


def fork_stream(origin):
    stream = call_driver("cuStreamCreate", 1)
    call_driver("cuStreamWaitEvent", stream, record_event(origin), 0)
    return stream


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (driver.cuStreamSynchronize, "UNSUPPORTED"),
        (driver.cuStreamQuery, "UNSUPPORTED"),
        (lambda stream: driver.cuCtxSynchronize(), "UNSUPPORTED"),
        (lambda stream: driver.cuCtxRecordEvent(call_driver("cuCtxGetCurrent"), record_event(stream)), "UNSUPPORTED"),
        (lambda stream: driver.cuEventQuery(record_event(stream)), "CAPTURED_EVENT"),
        (lambda stream: driver.cuStreamWaitEvent(stream, record_event(LEGACY_STREAM), 0), "ISOLATION"),
        (lambda stream: driver.cuStreamWaitEvent(LEGACY_STREAM, record_event(stream), 0), "IMPLICIT"),
        (lambda stream: driver.cuStreamEndCapture(fork_stream(stream)), "UNMATCHED"),
    ],
)
def test_conflicting_call_invalidates_even_a_relaxed_capture(address, call, expected):
    stream = begin_capture(RELAXED)
    assert (get_status(call(stream)), get_status(driver.cuStreamEndCapture(stream))) == (expected, "INVALIDATED")


@pytest.mark.parametrize(
    ("capture_mode", "thread_mode", "is_same_thread", "is_permitted"),
    [
        (GLOBAL, GLOBAL, True, False),
        (GLOBAL, GLOBAL, False, False),
        (GLOBAL, THREAD_LOCAL, False, True),
        (GLOBAL, RELAXED, True, True),
        (THREAD_LOCAL, GLOBAL, True, False),
        (THREAD_LOCAL, GLOBAL, False, True),
        (RELAXED, GLOBAL, True, True),
    ],
)
def test_unsafe_call_depends_on_both_modes(address, capture_mode, thread_mode, is_same_thread, is_permitted):
    def synchronize():
        previous_mode = call_driver("cuThreadExchangeStreamCaptureMode", thread_mode)
        status = get_status(driver.cuStreamSynchronize(other_stream))
        call_driver("cuThreadExchangeStreamCaptureMode", previous_mode)
        return status

    other_stream, stream = call_driver("cuStreamCreate", 1), begin_capture(capture_mode)
    with ThreadPoolExecutor(1) as pool:
        status = synchronize() if is_same_thread else pool.submit(synchronize).result()
    expected = ("SUCCESS", "SUCCESS") if is_permitted else ("UNSUPPORTED", "INVALIDATED")
    assert (status, get_status(driver.cuStreamEndCapture(stream))) == expected


def test_legacy_stream_is_unusable_while_a_blocking_stream_is_captured(address):
    assert get_status(driver.cuStreamBeginCapture(LEGACY_STREAM, GLOBAL)) == "UNSUPPORTED"
    stream = begin_capture(flags=0)
    assert get_status(driver.cuStreamIsCapturing(LEGACY_STREAM)) == "IMPLICIT"
    assert call_driver("cuStreamIsCapturing", stream).name.endswith("ACTIVE")
    assert get_status(driver.cuMemsetD8Async(address, 0, 16, LEGACY_STREAM)) == "IMPLICIT"
    assert get_status(driver.cuStreamEndCapture(stream)) == "INVALIDATED"


def test_unjoined_stream_fails_the_capture(address):
    stream = begin_capture()
    call_driver("cuMemsetD8Async", address, 0, 16, fork_stream(stream))
    assert get_status(driver.cuStreamEndCapture(stream)) == "UNJOINED"


def test_two_captures_cannot_merge(address):
    streams = begin_capture(), begin_capture()
    assert get_status(driver.cuStreamWaitEvent(streams[0], record_event(streams[1]), 0)) == "MERGE"
    assert [get_status(driver.cuStreamEndCapture(stream)) for stream in streams] == ["INVALIDATED"] * 2
