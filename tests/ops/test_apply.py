"""`apply_` and `map_`, which call a Python function for each element."""

import operator

import pytest

import ctensor


def test_map_reads_the_original_values_of_an_overlapping_operand():
    matrix = ctensor.tensor([[1, 2], [3, 4]])
    assert matrix.map_(matrix.T, operator.add).tolist() == [[2, 5], [5, 8]]


@pytest.mark.parametrize("step", [1, 2])
def test_apply_keeps_the_results_before_an_exception(step):
    tensor = ctensor.tensor([2.0, 2.0, 0.0, 0.0, 4.0])
    with pytest.raises(ZeroDivisionError):
        tensor[::step].apply_(lambda value: 1 / value)
    assert tensor.tolist() == [0.5, 0.5 if step == 1 else 2, 0, 0, 4]
    assert tensor._version == 1


def test_apply_allows_the_callable_to_reallocate_the_storage():
    tensor = ctensor.arange(100.0)
    tensor.apply_(lambda value: tensor.resize_(len(tensor) + 1000).ndim + value)
    assert tensor[:100].tolist() == list(range(1, 101))


@pytest.mark.parametrize(("result", "error_type"), [(None, TypeError), (1j, TypeError), (300, RuntimeError)])
def test_apply_rejects_a_result_that_does_not_convert(result, error_type):
    with pytest.raises(error_type):
        ctensor.zeros(2, dtype=ctensor.uint8).apply_(lambda value: result)
