"""KL divergences, and their dispatch."""

import pytest
import torch

import ctensor
from ctensor import distributions
from ctensor.distributions import kl
from tests.distributions.cases import CASES
from tests.distributions.helpers import assert_computation_matches
from tests.support.reference import assert_matches_torch

PAIRS = sorted((p.__name__, q.__name__) for p, q in torch.distributions.kl._KL_REGISTRY)
NARROW_CASES = CASES | {
    "Uniform-inner": lambda D, p: D.Uniform(p.make_fraction() / 10 + 0.61, p.make_fraction() / 10 + 0.8),
    "Uniform-outer": lambda D, p: D.Uniform(-p.make_positive(), p.make_positive() + 1),
    "Pareto-light": lambda D, p: D.Pareto(p.make_fraction() / 2, p.make_positive() + 2),
    "TransformedDistribution": lambda D, p: D.TransformedDistribution(CASES["Laplace"](D, p), D.ExpTransform()),
}
del (
    NARROW_CASES["TransformedDistribution-events"],
    NARROW_CASES["Normal-numbers"],
    NARROW_CASES["Categorical-unbatched"],
)


def test_every_pytorch_pair_is_registered():
    assert sorted((p.__name__, q.__name__) for p, q in kl._KL_REGISTRY) == PAIRS


@pytest.mark.parametrize(("name_p", "name_q"), [pair for pair in PAIRS if "ExponentialFamily" not in pair])
def test_kl_divergence_matches_pytorch(name_p, name_q):
    cases_p, cases_q = (
        [case for key, case in NARROW_CASES.items() if key.partition("-")[0] == name] for name in (name_p, name_q)
    )
    assert cases_p and cases_q
    for make_p in cases_p:
        for make_q in cases_q:
            assert_computation_matches(
                lambda D, p, make_p=make_p, make_q=make_q: D.kl_divergence(make_p(D, p), make_q(D, p)), 1e-8
            )


def test_exponential_family_kl_of_scalar_wisharts_equals_that_of_gammas():
    parameters = [(3.0, 0.5), (5.0, 2.0)]
    wisharts = [distributions.Wishart(df, ctensor.tensor([[variance]])) for df, variance in parameters]
    gammas = [distributions.Gamma(df / 2, 0.5 / variance) for df, variance in parameters]
    ctensor.testing.assert_close(distributions.kl_divergence(*wisharts), distributions.kl_divergence(*gammas))


def test_kl_divergence_handles_zero_probabilities():
    def compute_divergence(library):
        probs, D = library.tensor([0, 0.5, 1]), library.distributions
        rows = library.stack([probs, 1 - probs], -1)
        return [
            D.kl_divergence(D.Bernoulli(probs[:, None].expand(3, 3)), D.Bernoulli(probs.expand(3, 3))),
            D.kl_divergence(D.Categorical(rows[:, None]), D.Categorical(rows)),
        ]

    assert_matches_torch(compute_divergence)


def test_kl_divergence_to_uniform_with_the_same_support_is_finite():
    p = distributions.ContinuousBernoulli(0.3)
    assert distributions.kl_divergence(p, distributions.Uniform(0.0, 1.0)) == -p.entropy()


def test_register_kl_prefers_nearest_classes_and_warns_of_ambiguity(monkeypatch):
    monkeypatch.setattr(kl, "_KL_REGISTRY", dict(kl._KL_REGISTRY))
    subclass = type("Subclass", (distributions.Normal,), {})
    p, base = subclass(0.0, 1.0), distributions.Normal(1.0, 1.0)
    assert distributions.kl_divergence(p, base) == 0.5
    distributions.register_kl(subclass, distributions.Normal)(lambda p, q: ctensor.tensor(1))
    distributions.register_kl(distributions.Normal, subclass)(lambda p, q: ctensor.tensor(2))
    assert (distributions.kl_divergence(p, base), distributions.kl_divergence(base, p)) == (1, 2)
    with pytest.warns(RuntimeWarning, match=r"register_kl\(Subclass, Subclass\)"):
        assert distributions.kl_divergence(p, p) == 1
    with pytest.raises(NotImplementedError, match="Subclass and q Poisson"):
        distributions.kl_divergence(p, distributions.Poisson(1.0))
