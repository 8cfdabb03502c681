"""Start jobs, and run many checks in the ranks of one job."""

import json
import os
import subprocess
import sys
import sysconfig
import traceback
from pathlib import Path

import ctensor

MPIEXEC = str(Path(sysconfig.get_path("scripts")) / "mpiexec")
LAUNCHER = (sys.executable, "-m", "ctensor", "run")


def start_job(*command, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | variables
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(list(map(str, command)), env=environment, text=True, **streams)


def finish_job(process, timeout=120):
    """Return the exit status and the output. The output ends only when every process of the job has."""
    with process:
        try:
            output = process.communicate(timeout=timeout)[0]
        finally:
            process.terminate()
    return process.returncode, output


def run_job(*command, **variables):
    return finish_job(start_job(*command, **variables))


def list_checks(*modules):
    return {name: value for module in modules for name, value in vars(module).items() if name.startswith("check_")}


def run_checks(checks, output_directory):
    """Call each check in this rank, and write the traceback or None of each to a file."""
    rank, size, results = ctensor.distributed.get_rank(), ctensor.distributed.get_world_size(), {}
    for name, check in checks.items():
        ctensor.manual_seed(0)
        try:
            results[name] = check(rank, size)
        except Exception:
            results[name] = traceback.format_exc()
    Path(output_directory, f"{rank}.json").write_text(json.dumps(results))
