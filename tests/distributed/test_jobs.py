import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import ctensor
from tests.distributed import collective_checks, training_checks
from tests.distributed.jobs import LAUNCHER, MPIEXEC, finish_job, list_checks, run_job, start_job

PROGRAM = ("-m", "tests.distributed.programs")
TWO_RANKS = (MPIEXEC, "-n", 2, sys.executable, *PROGRAM)
TWO_LAUNCHED_RANKS = (*LAUNCHER, "--nproc-per-node", 2, *PROGRAM)


def test_checks_pass_in_every_rank(tmp_path):
    for size, command in ((2, TWO_RANKS), (3, (*LAUNCHER, "--nproc_per_node=3", *PROGRAM))):
        status, output = run_job(*command, "run_all_checks", tmp_path)
        assert status == 0, output
        for rank in range(size):
            results = json.loads((tmp_path / f"{rank}.json").read_text())
            assert results.keys() == list_checks(collective_checks, training_checks).keys()
            assert not any(results.values()), f"rank {rank} of {size}:\n" + "\n".join(filter(None, results.values()))


@pytest.mark.parametrize(
    ("command", "failure", "expected"),
    [
        (TWO_RANKS, "exception", "KeyError: 'failure of rank 1'"),
        (TWO_RANKS, "exit", "barrier() cannot complete, because rank 1 has exited"),
        (TWO_LAUNCHED_RANKS, "before_init", "KeyError: 'failure of rank 1'"),
    ],
    ids=["exception", "exit", "before_init"],
)
def test_failure_in_one_rank_ends_the_job(command, failure, expected):
    status, output = finish_job(start_job(*command, "fail_in_rank_1", failure), timeout=30)
    assert status != 0
    assert expected in output


def test_launcher_ends_the_job_at_once_after_a_nonzero_exit():
    status, output = finish_job(start_job(*TWO_LAUNCHED_RANKS, "fail_in_rank_1", "exit"), timeout=30)
    assert status != 0
    assert "Traceback" not in output


def test_interrupt_ends_the_job():
    process = start_job(*TWO_RANKS, "fail_in_rank_1", "interrupt")
    assert process.stdout.readline().startswith("ready")
    process.send_signal(signal.SIGINT)
    status, output = finish_job(process, timeout=10)
    assert status != 0, output


@pytest.fixture(scope="module")
def expected_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("uninterrupted") / "checkpoint.pt"
    assert run_job(*TWO_RANKS, "train_with_checkpoints", path) == (0, "trained from step 0\n" * 2)
    return ctensor.load(path)[0]


def test_killed_job_ends_and_resumes_from_its_checkpoint(tmp_path, expected_weights):
    process = start_job(*TWO_RANKS, "train_with_checkpoints", path := tmp_path / "checkpoint.pt", 3)
    assert process.stdout.readline().startswith("ready")
    assert finish_job(process, timeout=10)[0] != 0
    assert run_job(*TWO_RANKS, "train_with_checkpoints", path) == (0, "trained from step 3\n" * 2)
    ctensor.testing.assert_close(ctensor.load(path)[0], expected_weights, rtol=0, atol=0)


def test_spawned_processes_form_one_job_and_report_failure():
    status, output = run_job(sys.executable, *PROGRAM, "spawn_ranks")
    assert status != 0
    assert output.startswith("sum 3\n" * 2), output
    assert "KeyError: 'failure of rank 1'" in output


def test_single_process_needs_no_launcher_and_reports_missing_extra():
    code = """if True:
        import sys, torch, torch.distributed as dist
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
        from torch.distributed.distributed_c10d import _get_default_group
        from torch.distributed.tensor import Replicate, Shard
        assert Shard(0) != Replicate()
        assert dist.is_available() and not dist.is_initialized() and "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        try:
            dist.init_process_group()
        except ImportError as error:
            print(error)
        del sys.modules["mpi4py"]
        for _ in range(2):
            dist.init_process_group("gloo", rank=0, world_size=1)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
            model(torch.ones(1)).backward()
            print(dist.get_world_size(), model.module.bias.grad.item())
            dist.destroy_process_group()
        dist.init_process_group("gloo", rank=0, world_size=2)
    """
    status, output = run_job(*LAUNCHER, "-c", code)
    assert status == 1
    assert "pip install 'ctensor[mpi]'`\n1 1.0\n1 1.0\n" in output
    assert "world_size must be 1" in output


def read_link_status(namespace):
    return json.loads(subprocess.check_output(["ip", "-n", namespace, "-json", "-stats", "link", "show", "veth0"]))[0]


@pytest.fixture
def namespaces():
    """Yield two network namespaces, which only a veth pair connects."""
    names = [f"ctensor-test-{os.getpid()}-{index}" for index in range(2)]
    if shutil.which("ip") is None:
        pytest.skip("requires the ip command")
    commands = [f"netns add {name}" for name in names]
    commands.append(f"-n {names[0]} link add veth0 type veth peer name veth0 netns {names[1]}")
    for index, name in enumerate(names, 1):
        commands += [f"-n {name} addr add 10.213.0.{index}/24 dev veth0"]
        commands += [f"-n {name} link set {interface} up" for interface in ("veth0", "lo")]
    try:
        for command in commands:
            if (result := subprocess.run(["ip", *command.split()], capture_output=True, text=True)).returncode:
                pytest.skip(f"cannot create network namespaces: {result.stderr}")
        deadline = time.monotonic() + 10
        while any(read_link_status(name)["operstate"] != "UP" for name in names) and time.monotonic() < deadline:
            time.sleep(0.1)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_training_across_network_namespaces_gives_the_same_weights(namespaces, tmp_path, expected_weights):
    program = (sys.executable, *PROGRAM, "train_with_checkpoints", path := tmp_path / "checkpoint.pt")
    first, second = (("-n", 1, "ip", "netns", "exec", name, *program) for name in namespaces)
    # The variables disable shared memory, so that the ranks communicate as they would between machines.
    variables = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "veth0", "FI_PROVIDER": "tcp"}
    status, output = run_job(MPIEXEC, *first, ":", *second, **variables)
    assert status == 0, output
    assert read_link_status(namespaces[1])["stats64"]["rx"]["packets"] > 30
    ctensor.testing.assert_close(ctensor.load(path)[0], expected_weights, rtol=0, atol=0)
