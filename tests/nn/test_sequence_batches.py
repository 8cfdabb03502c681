"""nn.utils.rnn, against PyTorch. tests/cuda also runs the tests that take `device`."""

import pickle

import numpy as np
import pytest

import ctensor
from ctensor.nn.utils import rnn
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array


def make_sequences(lengths, *trailing_shape, dtype="float32"):
    return [make_random_array(np.random.default_rng(i), (n, *trailing_shape), dtype) for i, n in enumerate(lengths)]


def compute_grads(library, result, leaves):
    return library.autograd.grad((result * result.detach().cos()).sum(), leaves)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("trailing_shape", [(), (2, 3)])
def test_pad_sequence_matches_pytorch(batch_first, side, trailing_shape):
    def pad_sequences(library, *sequences):
        leaves = [sequence.requires_grad_() for sequence in sequences]
        padded = library.nn.utils.rnn.pad_sequence(iter(leaves), batch_first, -2, side)
        return padded, padded.stride(), compute_grads(library, padded, leaves)

    assert_matches_torch(pad_sequences, *make_sequences([2, 0, 4, 1], *trailing_shape))


def test_pad_sequence_converts_and_broadcasts_to_the_first_sequence():
    assert_matches_torch(
        lambda library, a, b: library.nn.utils.rnn.pad_sequence([a.long(), b[:, :1], b[::2]], True, -1.5),
        *(4 * array for array in make_sequences([2, 3], 2)),
    )


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[4, 2, 2], [1, 5, 3]])
def test_pack_and_pad_match_pytorch(batch_first, lengths, device):
    def pack_and_pad(library, x):
        utils, x = library.nn.utils.rnn, x.requires_grad_()
        input = x.to(device if library is ctensor else "cpu").transpose(0, int(batch_first))
        packed = utils.pack_padded_sequence(input, lengths, batch_first, lengths[0] == max(lengths))
        padded, restored_lengths = utils.pad_packed_sequence(packed, batch_first, 7, 6)
        return tuple(packed.cpu()), padded.cpu(), padded.stride(), restored_lengths, compute_grads(library, padded, x)

    assert_matches_torch(pack_and_pad, *make_sequences([5], 3, 2))


def test_unpack_and_unpad_restore_the_sequences():
    sequences = [ctensor.tensor(array) for array in make_sequences([2, 40, 1, 2] * 6, dtype="int64")]
    padded, lengths = rnn.pad_sequence(sequences), ctensor.tensor(list(map(len, sequences)))
    for restored in (rnn.unpack_sequence(rnn.pack_sequence(sequences, False)), rnn.unpad_sequence(padded, lengths)):
        assert [sequence.tolist() for sequence in restored] == [sequence.tolist() for sequence in sequences]
    assert padded.shape == (40, 24)


def test_packed_sequence_converts_only_its_data(device):
    packed = rnn.pack_sequence([ctensor.ones(1), ctensor.ones(3), ctensor.ones(2)], enforce_sorted=False)
    assert packed.float() is packed
    converted = pickle.loads(pickle.dumps(packed)).to(device).half()
    assert [tensor.dtype for tensor in converted] == [ctensor.float16, *[ctensor.int64] * 3]
    assert [tensor.device.type for tensor in converted] == [device, "cpu", device, device]
    assert (converted.sorted_indices.tolist(), converted.unsorted_indices.tolist()) == ([1, 2, 0], [2, 0, 1])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("pack_padded_sequence(x, [2, 1])", "batch_size=3"),
        ("pack_padded_sequence(x, [2, 3, 1])", "enforce_sorted=False"),
        ("pack_padded_sequence(x, [2, 1, 0])", "greater than 0"),
        ("pack_padded_sequence(x, [[3, 2, 1]])", "1D CPU"),
        ("pack_padded_sequence(x[:, :0], [])", "empty"),
        ("pad_packed_sequence(pack_sequence(list(x)), total_length=2)", "total_length"),
        ("pad_sequence([])", "empty"),
        ("pad_sequence([x, [1]])", r"sequences\[1\]"),
        ("pad_sequence([x.sum()])", "0-d"),
        ("pad_sequence([x, x[:, :2]])", None),
        ("pad_sequence(x, padding_side='top')", "padding_side"),
    ],
)
def test_invalid_argument_raises_as_in_pytorch(expression, message):
    assert_both_raise(lambda T: eval(expression, vars(T.nn.utils.rnn) | {"x": T.ones(5, 3)}), message)


def test_pack_padded_sequence_rejects_a_length_beyond_the_input():
    with pytest.raises(RuntimeError, match="at most 5, but got 6"):
        rnn.pack_padded_sequence(ctensor.ones(5, 2), [6, 1])
