"""The mock driver detects the removal of a synchronization or a bounds check from the library."""

from tests.cuda.support import get_script_output, requires_mock_driver, run_script

pytestmark = requires_mock_driver

STREAM_SCRIPT = """
x = ctensor.ones(100_000, device="cuda")
with ctensor.cuda.Stream():
    print((x + 1).cpu().sum().item())
"""
DISABLE_DRIVER_CALL = """
import ctypes
from ctensor.cuda._driver import bindings
no_op, call = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0), bindings.call_driver
address = ctypes.cast(no_op, ctypes.c_void_p).value
bindings.call_driver = lambda *args: [address] if args[:2] == ("cuGetProcAddress", b"{}") else call(*args)
"""
DISABLE_BOUNDS_CHECK = """
from ctensor.cuda._jit import codegen
prepend_headers = codegen.prepend_headers
codegen.prepend_headers = lambda body: prepend_headers(
    body.replace("first >= iterator.numel", "false").replace("min_index(iterator.numel - first, ITEMS)", "ITEMS"))
"""


def test_program_succeeds_without_injected_fault():
    assert get_script_output(STREAM_SCRIPT) == "200000.0"


def test_missing_stream_wait_is_detected():
    process = run_script(DISABLE_DRIVER_CALL.format("cuStreamWaitEvent") + STREAM_SCRIPT)
    assert process.returncode < 0
    assert "mock driver: kernel pointwise" in process.stderr


def test_missing_host_wait_gives_wrong_result():
    assert float(get_script_output(DISABLE_DRIVER_CALL.format("cuEventSynchronize") + STREAM_SCRIPT)) != 200000


def test_missing_bounds_check_is_detected():
    process = run_script(DISABLE_BOUNDS_CHECK + STREAM_SCRIPT)
    assert process.returncode < 0
    assert "overrun" in process.stderr
