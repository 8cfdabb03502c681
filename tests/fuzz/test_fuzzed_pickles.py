"""`scan_pickle` reports every use that the unpickler makes of a global. `weights_only=True` depends on that."""

import contextlib
import io
import pickle
import random

from ctensor._io.opcodes import scan_pickle
from tests.support.fuzzing import run_fuzzer, run_fuzzer_in_subprocess

OPCODES = [
    *[b"cmodule\nfirst\n", b"\x8c\x06module\x8c\x06second\x93", b"imodule\nthird\n", b")R", b"Nb"] * 2,
    *(bytes([code]) for code in b"N)]}\x8f(012t\x85\x86ldRboaesu\x90\x94\x94"),
    *(template % index for index in (0, 1, 2) for template in (b"q%c", b"h%c", b"p%d\n", b"g%d\n")),
    *(b"J" + pushed_bytes for pushed_bytes in (b"0)R0", b"0NbN")),  # other opcodes if the unpickler skips a byte
]
PADDING = b"B" + (1 << 14).to_bytes(4, "little") + bytes(1 << 14) + b"0"  # more than the unpickler reads ahead


class Probe:
    """A global, or the result of calling one, that checks each operation against the scanner's `use`."""

    def __init__(self, use, is_result=False):
        self.use, self.is_result = use, is_result

    def __call__(self, *args):
        assert self.use.is_result_called if self.is_result else self.use.is_called
        return Probe(self.use, is_result=True)

    def __setitem__(self, key, value):
        assert self.use.is_result_subscripted if self.is_result else self.use.is_modified

    def __setstate__(self, state):
        assert self.is_result or self.use.is_modified

    append = add = __setstate__


def generate_cases(seed):
    """Yield opcodes that the scanner accepts, and the number of their bytes that are in a frame, if there is one."""
    rng = random.Random(seed)
    while True:
        opcodes = b"NNN"
        for opcode in rng.choices(OPCODES, k=24):
            with contextlib.suppress(pickle.UnpicklingError):
                scan_pickle(opcodes + opcode + pickle.STOP, True)
                opcodes += opcode
        yield opcodes, rng.choice([None, None, rng.randrange(len(opcodes))])


def run_case(case):
    opcodes, framed_bytes = case
    data = opcodes + pickle.STOP
    if framed_bytes is not None:
        data = pickle.FRAME + (len(PADDING) + framed_bytes).to_bytes(8, "little") + PADDING + data
    try:
        uses = iter(scan_pickle(data, True)[1])
    except pickle.UnpicklingError:
        return "rejected"

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            use = next(uses)
            assert (module, name) == (use.module, use.name)
            return Probe(use)

    try:
        Unpickler(io.BufferedReader(io.BytesIO(data))).load()
    except (AttributeError, TypeError, pickle.UnpicklingError):
        return "failed"
    assert next(uses, None) is None
    return "loaded"


def test_scan_pickle_reports_every_use_of_a_global():
    outcomes = run_fuzzer_in_subprocess(__file__, 10_000)
    assert min(outcomes["loaded"], outcomes["rejected"]) > 1000


if __name__ == "__main__":
    run_fuzzer(generate_cases, run_case)
