"""`conj`, `mH`, `H` and `adjoint` of a complex tensor are views, as in PyTorch."""

import io
import itertools
import weakref

import numpy as np
import pytest
import torch

import ctensor as ct

SOURCES = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "rows": lambda x: x[1:3],
    "columns": lambda x: x[:, 1:4],
    "strided": lambda x: x[::2, ::2],
    "diagonal": lambda x: x.diagonal()[None],
    "element": lambda x: x[1:2, 2:3],
}
OVERLAPPING_SOURCES = {"expanded": lambda x: x[:, 1:2].expand(4, 3), "unfolded": lambda x: x[1].unfold(0, 3, 1)}
CONJUGATES = [lambda x: x.conj(), lambda x: x.mH, lambda x: x.H, lambda x: x.adjoint(), lambda x: x.conj().mH.conj()]
WRITES = {
    "source": lambda x, c, w: x.mul_(w),
    "source row": lambda x, c, w: x[1].add_(w),
    "source column": lambda x, c, w: x[:, 2].copy_(w),
    "source imag": lambda x, c, w: x.imag[1].mul_(w.real),
    "conjugate": lambda x, c, w: c.mul_(w),
    "conjugate element": lambda x, c, w: c[-1, -1].copy_(w),
    "conjugate imag": lambda x, c, w: c.imag[0].add_(w.imag),
    "conjugate twice": lambda x, c, w: c[-1].conj().add_(w),
    "sibling": lambda x, c, w: x.mH[2].sub_(w),
    "detached": lambda x, c, w: c.detach().add_(1j),
    "contiguous": lambda x, c, w: c.contiguous().add_(w),
    "reshaped": lambda x, c, w: c.reshape(-1).add_(w),
    "resolved": lambda x, c, w: (c.resolve_conj().add_(w), c.imag.resolve_neg().add_(1), c.real.resolve_neg().add_(2)),
    "physical": lambda x, c, w: x.conj_physical().add_(w),
}


def create_matrix(lib, requires_grad=False):
    values = np.arange(24).reshape(4, 6)
    return lib.tensor(values + 1j * (values % 5 + 1), requires_grad=requires_grad)


def run_write(lib, select, conjugate, write, requires_grad):
    leaf, factor = create_matrix(lib, requires_grad), lib.tensor(2 - 1j, dtype=lib.complex128, requires_grad=True)
    x = leaf.clone()
    c = conjugate(select(x))
    earlier_view = c[0]
    write(x, c, factor)
    results = [x, c, earlier_view, c.conj()]
    loss = sum((result * (3 + index * 1j) + result * result).real.sum() for index, result in enumerate(results))
    (loss + factor.real).backward()
    return [result.tolist() for result in (*results, factor.grad, *[leaf.grad] * requires_grad)]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("source", SOURCES)
def test_conjugate_view_shares_values_and_history(source, write):
    for conjugate, requires_grad in itertools.product(CONJUGATES, (False, True)):
        arguments = SOURCES[source], conjugate, WRITES[write], requires_grad
        assert run_write(ct, *arguments) == run_write(torch, *arguments)


@pytest.mark.parametrize("write", ["source", "source column", "conjugate element", "sibling"])
@pytest.mark.parametrize("source", OVERLAPPING_SOURCES)
def test_conjugate_of_overlapping_view_shares_values_and_history(source, write):
    arguments = OVERLAPPING_SOURCES[source], CONJUGATES[1], WRITES[write], True
    assert run_write(ct, *arguments) == run_write(torch, *arguments)


def test_conjugate_of_negative_strides_follows_writes():
    x = create_matrix(ct)
    c = x[::-1, ::-2].conj()
    x[1] = 1j
    c[0, 0] = 2j
    assert c.tolist() == x.numpy()[::-1, ::-2].conj().tolist()
    assert x[-1, -1].item() == -2j


def test_detached_conjugate_is_base_of_its_views():
    def run(lib):
        factor = lib.tensor(2 - 1j, dtype=lib.complex128, requires_grad=True)
        base = create_matrix(lib)[:, :4].conj().detach()
        first, second = base[1:].conj(), base.mH.conj()
        first[0].mul_(factor)
        second[0].add_(factor)
        sum((view * view).imag.sum() for view in (base, first, second)).backward()
        return base.tolist(), factor.grad.item()

    assert run(ct) == run(torch)


def test_optimizer_step_reaches_conjugate():
    weight = create_matrix(ct, requires_grad=True)
    adjoint = weight.mH
    weight.grad = ct.ones_like(weight)
    ct.optim.Adam([weight], lr=1).step()
    assert adjoint.tolist() == weight.detach().numpy().conj().T.tolist() != create_matrix(ct).mH.tolist()


def test_write_to_source_of_saved_conjugate_raises_in_backward():
    x, weight = create_matrix(ct), create_matrix(ct, requires_grad=True)
    loss = (x.conj() * weight).real.sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_in_place_product_with_own_conjugate_has_right_gradient():
    leaf = create_matrix(ct, requires_grad=True)
    x = leaf.clone()
    x.mul_(x.conj()).real.sum().backward()
    assert leaf.grad.equal(2 * leaf.detach())


def test_write_to_conjugate_of_leaf_or_read_only_tensor_raises():
    with pytest.raises(RuntimeError, match="a view of a leaf"):
        create_matrix(ct, requires_grad=True).conj().mul_(2)
    with pytest.raises(RuntimeError, match="read-only"):
        ct.frombuffer(bytes(16), dtype=ct.complex64).conj().mul_(2)


def test_is_conj_and_is_neg_match_pytorch():
    def run(lib):
        c = (x := create_matrix(lib)).conj()
        return [(view.is_conj(), view.is_neg()) for view in (x, c, c[0], c.conj(), c.real, c.imag, x.imag, c.clone())]

    assert run(ct) == run(torch)


def test_repeated_conjugates_keep_no_intermediate_memory():
    x = create_matrix(ct).repeat(8, 8)[:, 1:]
    c, allocated_bytes = x.conj(), ct.cpu.memory_allocated()
    for _ in range(100):
        c = c.mH
    assert ct.cpu.memory_allocated() <= allocated_bytes
    reference = weakref.ref(c)
    del c
    assert reference() is None
    assert ct.cpu.memory_allocated() < allocated_bytes


def test_conjugate_of_exported_conjugate_has_the_written_values():
    c = create_matrix(ct)[0, :2].conj()
    c.numpy()[0] = 5j
    assert c.conj()[0].item() == -5j


def test_numpy_conjugate_and_saved_conjugate_are_independent():
    x = create_matrix(ct)
    ct.save(x[:, ::2].conj(), buffer := io.BytesIO())
    copies = np.conjugate(x), ct.array_api.conj(x), ct.load(io.BytesIO(buffer.getvalue()))
    x.zero_()
    assert all(copy[0, 0].item() == -1j for copy in copies)


@pytest.mark.parametrize("in_dim", [0, 1, 2])
def test_vmap_keeps_conjugate_views(in_dim):
    def write_through(input, conjugate):
        x = input.clone()
        c = conjugate(x[:, 1:])
        c[0] *= 2j
        x[1] += 1
        return x, c, c[0, 0].conj()

    def run(lib, conjugate):
        results = lib.vmap(write_through, (in_dim, None))(create_matrix(lib).view(2, 3, 4), conjugate)
        return [result.tolist() for result in results]

    for conjugate in CONJUGATES:
        assert run(ct, conjugate) == run(torch, conjugate)


def test_compiled_function_sees_writes_through_conjugate():
    def run(input):
        x = input * 2
        c = x.conj()
        x += 1j
        c[0] *= 3
        return x + c * 2

    input = ct.randn(128, 256, dtype=ct.complex64)
    ct.testing.assert_close(ct.compile(run)(input), run(input))
