"""As `torch`, ctensor follows PyTorch wherever a program's result depends on it, instead of NumPy."""

import ast

import pytest

from tests.support.processes import get_output, run_python

PROGRAM = """
import copy, multiprocessing, threading, warnings
import numpy as np
import torch

def fill(rank, results):
    results[rank] = 7

def spawn_argument():
    results = torch.zeros(2, 2)
    torch.multiprocessing.spawn(fill, (results[1],))
    return results.tolist()

def add_one(tensors):
    return [tensor.add_(1) for tensor in tensors]

def send_to_pool():
    matrix, parameter = torch.zeros(2, 2), torch.nn.Parameter(torch.zeros(1), requires_grad=False)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        row = pool.apply(add_one, ([matrix[1], parameter, torch.empty(0)],))[0]
    row += 2
    return matrix.tolist(), parameter.tolist(), matrix.is_shared()

def send_through_queue_and_pipe():
    queue, (receiver, sender), vector = multiprocessing.Queue(), multiprocessing.Pipe(), torch.zeros(2)
    queue.put(vector)
    queue.get()[0] = 1
    sender.send(other := torch.zeros(2))
    other[1] = 2
    return vector.tolist(), receiver.recv().tolist()

class Counter(torch.utils.data.Dataset):
    def __init__(self):
        self.counts = torch.zeros(2)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.counts[index] += 1
        return index

def write_in_spawned_worker():
    list(torch.utils.data.DataLoader(dataset := Counter(), num_workers=1, multiprocessing_context="spawn"))
    return dataset.counts.tolist()

def default_device_of_other_thread():
    torch.set_default_device("meta")
    devices = [torch.empty(1).device.type]
    (thread := threading.Thread(target=lambda: devices.append(torch.empty(1).device.type))).start()
    thread.join()
    torch.set_default_device(None)
    return [*devices, torch.empty(1).device.type]

def numpy_nonzero():
    return [function(torch.eye(2, 3).flip(0)[None]).tolist() for function in (np.nonzero, np.argwhere)]

def add_array_in_place():
    samples = torch.ones(2, 2)
    sample = samples[0]
    sample += np.ones(2)
    return samples.tolist(), sample.tolist(), str(sample.dtype)

def deepcopy_parameter():
    model = torch.nn.Linear(1, 1)
    model.tied = model.weight
    model(torch.ones(1)).backward()
    clone = copy.deepcopy(model)
    clone(torch.ones(1)).backward()
    return clone.weight.grad.tolist(), clone.tied is clone.weight, clone.weight.equal(model.weight)

class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, input: input * 2)
    vjp = staticmethod(lambda ctx, grad: grad * 2)

def function_with_vjp():
    input = torch.ones(1, requires_grad=True)
    return torch.autograd.grad(Double.apply(input), input)[0].tolist()

def one_element_index():
    index, matrix = torch.tensor([1]), torch.arange(6).view(3, 2)
    results = matrix[index], matrix[0, index], matrix[:index], matrix.numpy()[index], matrix.view(index, -1)
    results += matrix[[index, index]], torch.zeros(index), matrix.tensor_split(index)[0], matrix.sum(index)
    return "ab"[index], "ab"[torch.tensor(True)], [result.tolist() for result in results]

def uint8_mask():
    matrix, mask = torch.arange(6).view(3, 2), np.array([1, 0, 2], np.uint8)
    matrix[torch.from_numpy(mask), 0] = torch.tensor([-1, -2])
    masks = mask, torch.from_numpy(mask), list(mask), torch.tensor(1, dtype=torch.uint8)
    return [matrix[mask].tolist() for mask in masks]

CASES = [
    send_to_pool,
    send_through_queue_and_pipe,
    write_in_spawned_worker,
    default_device_of_other_thread,
    one_element_index,
    uint8_mask,
    add_array_in_place,
    deepcopy_parameter,
    function_with_vjp,
    spawn_argument,
    numpy_nonzero,
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print({case.__name__: case() for case in CASES})
"""


@pytest.mark.uninstrumented
def test_alias_gives_pytorch_results(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    actual, expected = (get_output(run_python(*launcher, script)) for launcher in (["-m", "ctensor", "run"], []))
    assert ast.literal_eval(actual) == ast.literal_eval(expected)
