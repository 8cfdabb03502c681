"""Run generated cases in a subprocess, with limits on memory and time.

For a longer run than its test, run a module that uses this as `python -m tests.AREA.test_NAME SEED COUNT`. Each case is
printed before it runs, so the last line identifies one that crashed or hung.
"""

import collections
import faulthandler
import itertools
import json
import os
import resource
import signal
import sys
import tempfile
import warnings
from pathlib import Path

from tests.support.processes import ROOT, run_python

MEMORY_LIMIT_BYTES = 2**32
TIMEOUT_SECONDS = 10  # CPU time per case; the wall-clock timeout is six times as long


def run_fuzzer(generate_cases, run_case):
    """Count the outcomes of `run_case` on `generate_cases(seed)`. An exception is a fault, printed with its case."""
    seed, case_count = map(int, sys.argv[1:])
    # The limit is relative to the current data size, which is terabytes under a sanitizer.
    data_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    # With RLIMIT_DATA set, allocating a huge result raises MemoryError.
    resource.setrlimit(resource.RLIMIT_DATA, (data_bytes + MEMORY_LIMIT_BYTES,) * 2)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    for signal_number in (signal.SIGPROF, signal.SIGALRM):
        # With chain=True, the signal's default action terminates the process, even inside a kernel.
        faulthandler.register(signal_number, chain=True)
    outcomes = collections.Counter()
    working_directory = tempfile.TemporaryDirectory()
    os.chdir(working_directory.name)  # a string argument may become a file name
    for case in itertools.islice(generate_cases(seed), case_count):
        print(case, flush=True)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        signal.alarm(6 * TIMEOUT_SECONDS)
        try:
            outcomes[run_case(case)] += 1
        except Exception as error:
            outcomes["fault"] += 1
            print(f"{case}: {error!r}", file=sys.stderr)
    print(json.dumps(outcomes))
    sys.exit("fault" in outcomes)


def run_fuzzer_in_subprocess(file, case_count):
    module = ".".join(Path(file).resolve().relative_to(ROOT).with_suffix("").parts)
    process = run_python("-m", module, "0", str(case_count))
    last_line = process.stdout.splitlines()[-1:]
    assert process.returncode == 0, f"{last_line}\n{process.stderr}"
    return json.loads(last_line[0])
