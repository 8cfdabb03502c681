"""Transforms, constraints and the registries that connect them."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import ctensor
from ctensor import distributions
from tests.distributions.cases import Parameters
from tests.distributions.helpers import assert_computation_matches
from tests.support.reference import assert_both_raise, assert_matches_torch

PARAMETERLESS = "Abs CorrCholesky Exp LowerCholesky PositiveDefinite Sigmoid Softmax Softplus StickBreaking Tanh"
TRANSFORMS = {
    **{name: lambda D, p, name=name: getattr(D, f"{name}Transform")() for name in PARAMETERLESS.split()},
    "identity": lambda D, p: D.identity_transform,
    "Power": lambda D, p: D.PowerTransform(p.make_real(3)),
    "Affine": lambda D, p: D.AffineTransform(p.make_real(3), p.make_real(3, 3), event_dim=1),
    "Affine-numbers": lambda D, p: D.AffineTransform(1, -2.0, event_dim=2),
    "Reshape": lambda D, p: D.ReshapeTransform((3, 3), (9,)),
    "Compose": lambda D, p: D.ComposeTransform([D.ExpTransform().inv, D.StickBreakingTransform(), D.TanhTransform()]),
    "Independent": lambda D, p: D.IndependentTransform(D.SigmoidTransform(), 2),
    "Cat": lambda D, p: D.CatTransform([D.ExpTransform(), D.AffineTransform(0, 2.0)], -1, [2, 1]),
    "Cat-events": lambda D, p: D.CatTransform([D.ExpTransform(), D.AffineTransform(0, 2.0, 2)], 1, [2, 1]),
    "Stack": lambda D, p: D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    "CumulativeDistribution": lambda D, p: D.CumulativeDistributionTransform(D.Normal(p.make_real(3), 2.0)),
}


def describe_transform(transform):
    shape = transform.forward_shape((2, 3, 3))
    sides = [(repr(side), side.event_dim) for side in (transform.domain, transform.codomain)]
    return f"{transform} {transform.bijective} {sides} {tuple(shape)} {tuple(transform.inverse_shape(shape))}"


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize(
    "compute",
    [
        lambda t, x: describe_transform(t),
        lambda t, x: describe_transform(t.inv.with_cache().inv),
        lambda t, x: t.sign,
        lambda t, x: t(x),
        lambda t, x: t.inv(t(x)),
        lambda t, x: t.log_abs_det_jacobian(x, t(x)),
        lambda t, x: t.inv.log_abs_det_jacobian(t(x), x),
        lambda t, x: (t.inv.inv is t, t.inv == t.inv, t == t.inv, t == t.with_cache(), t.with_cache(0) is t),
    ],
)
def test_transform_matches_pytorch(name, compute):
    assert_computation_matches(lambda D, p: compute(TRANSFORMS[name](D, p), p.make_fraction(2, 3, 3)))


def test_cache_inverts_saturated_values_and_creates_no_reference_cycle():
    transform, x = distributions.TanhTransform(cache_size=1), ctensor.tensor([30.0])
    assert transform.inv(transform(x)) is x
    reference = weakref.ref(transform)
    gc.disable()
    try:
        del transform
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["Exp", "Compose"])
def test_inverse_transform_round_trips_through_pickle(name):
    inverse = TRANSFORMS[name](distributions, Parameters(ctensor)).inv
    assert pickle.loads(pickle.dumps(inverse)) == inverse


CONSTRAINTS = {
    **{
        name: lambda C, name=name: getattr(C, name)
        for name, value in vars(torch.distributions.constraints).items()
        if isinstance(value, torch.distributions.constraints.Constraint) and name != "dependent"
    },
    "interval": lambda C: C.interval(-1, 0.5),
    "half_open_interval": lambda C: C.half_open_interval(0, 1),
    "integer_interval": lambda C: C.integer_interval(0, 1),
    "greater_than": lambda C: C.greater_than(0.5),
    "less_than": lambda C: C.less_than(0.5),
    "multinomial": lambda C: C.multinomial(1),
    "independent": lambda C: C.independent(C.simplex, 1),
    "cat": lambda C: C.cat([C.positive, C.unit_interval], -1, [1, 1]),
    "stack": lambda C: C.stack([C.positive, C.real], -1),
}
MATRICES = np.array(
    [[[1, 0], [0, 1]], [[1, 0], [0.6, 0.8]], [[0.5, 0.5], [0.5, 2]], [[-1, 2], [2, np.inf]], [[1, 0], [0, 0]]]
)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraint_matches_pytorch(name):
    def check_constraint(library, values):
        constraint = CONSTRAINTS[name](library.distributions.constraints)
        return [repr(constraint), constraint.is_discrete, constraint.event_dim, constraint.check(values)]

    assert_matches_torch(check_constraint, MATRICES)
    assert_matches_torch(check_constraint, MATRICES[[0, 2, 4]])


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize("registry", ["biject_to", "transform_to"])
def test_registry_transform_matches_pytorch(name, registry):
    def apply_transform(D, p):
        transform = getattr(D, registry)(CONSTRAINTS[name](D.constraints))
        return transform(p.make_real(*[3, 3] if name == "corr_cholesky" else [2, 2]))

    assert_computation_matches(apply_transform)


def test_registry_accepts_new_constraint_through_decorator():
    registry, constraint = distributions.constraint_registry.ConstraintRegistry(), distributions.constraints.boolean
    registry.register(constraint)(lambda _: distributions.AbsTransform())
    assert registry(constraint) == distributions.AbsTransform()
    assert_both_raise(lambda library: library.distributions.biject_to.register(int, abs))


def test_dependent_property_is_a_constraint_on_the_class():
    support = distributions.Binomial.support
    assert distributions.constraints.is_dependent(support) and (support.is_discrete, support.event_dim) == (True, 0)
    with pytest.raises(NotImplementedError, match="statically"):
        _ = distributions.Independent.support.event_dim


@pytest.mark.parametrize("diag", [-2, -1, 0, 1, 2])
def test_triangle_packing_round_trips(diag):
    matrices = ctensor.arange(32.0).view(2, 4, 4).tril(diag)
    vectors = distributions.utils.tril_matrix_to_vec(matrices, diag)
    assert vectors.tolist() == matrices.numpy()[:, *np.tril_indices(4, diag)].tolist()
    assert distributions.utils.vec_to_tril_matrix(vectors, diag).equal(matrices)
