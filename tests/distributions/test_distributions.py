"""Every distribution's interface, values, samples and gradients against PyTorch's."""

import importlib
import math
import pickle
import pkgutil

import numpy as np
import pytest
import scipy.stats
import torch

import ctensor
from ctensor import distributions
from tests.distributions.cases import CASES, Parameters
from tests.distributions.helpers import assert_computation_matches
from tests.io.test_whole_modules import transfer_object
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close

# PyTorch approximates the derivatives of gamma and beta samples to about 1e-3, and Bessel functions to 1e-7.
APPROXIMATE_SAMPLE_GRADS = ("Beta", "Chi2", "Dirichlet", "FisherSnedecor", "Gamma", "InverseGamma", "StudentT")
TOLERANCES = {"VonMises": 1e-5, "Multinomial": 1e-6, "Multinomial-logits": 1e-6}
pytestmark = pytest.mark.filterwarnings("ignore:Singular sample detected")


def test_modules_export_pytorch_names():
    assert sorted(distributions.__all__) == sorted(torch.distributions.__all__)
    for module in pkgutil.iter_modules(torch.distributions.__path__):
        actual, expected = (
            importlib.import_module(f"{name}.distributions.{module.name}") for name in ("ctensor", "torch")
        )
        assert sorted(actual.__all__) == sorted(expected.__all__)


def normalize_rows(matrices):
    return matrices / matrices.norm(dim=-1, keepdim=True)


def describe_distribution(distribution):
    flags = distribution.has_rsample, distribution.has_enumerate_support
    supports = type(distribution.support).__name__, distribution.support.is_discrete, distribution.support.event_dim
    shapes = distribution.batch_shape, distribution.event_shape
    return f"{distribution} {shapes} {flags} {supports} {list(distribution.arg_constraints)}".replace(
        "ctensor", "torch"
    )


@pytest.mark.parametrize("name", CASES)
def test_distribution_matches_pytorch(name):
    def check_computation(compute, tolerance=1e-9, **options):
        assert_computation_matches(
            lambda D, p: compute(CASES[name](D, p), p), max(tolerance, TOLERANCES.get(name, 0)), **options
        )

    check_computation(lambda d, _: describe_distribution(d))
    for attribute in ("mean", "variance", "stddev", *["mode"] * (name != "Kumaraswamy")):
        check_computation(lambda d, _, attribute=attribute: getattr(d, attribute))
    check_computation(lambda d, _: d.entropy())
    check_computation(lambda d, _: d.enumerate_support())
    check_computation(lambda d, _: d.enumerate_support(expand=False))
    check_computation(lambda d, p: d.icdf(p.make_fraction(4, 1, 1)))
    if name == "Wishart":  # PyTorch discards every valid first sample
        return check_computation(lambda d, p: d.log_prob(p.make_covariance(4, 1)))
    if name == "LKJCholesky":  # PyTorch's samples do not follow the density
        return check_computation(lambda d, p: d.log_prob(normalize_rows(p.make_positive(4, 1, 3, 3).tril())))
    check_computation(lambda d, _: d.sample(), dtype="float32")
    check_computation(lambda d, _: d.sample((20,)), dtype="float32", tolerance=1e-4)
    check_computation(lambda d, _: d.sample((4, 2)))
    check_computation(lambda d, _: d.rsample((5,)), 5e-3 if name in APPROXIMATE_SAMPLE_GRADS else 1e-9)
    dtype = "float32" if name == "GeneralizedPareto" else "float64"  # PyTorch raises for float64
    check_computation(lambda d, _: d.log_prob(d.sample((4,))), dtype=dtype)
    check_computation(
        lambda d, _: d.cdf(d.sample((4,))), dtype=dtype, with_grads=name not in ("Chi2", "Gamma", "InverseGamma")
    )
    check_computation(lambda d, _: describe_distribution(d.expand((2, *d.batch_shape))))
    check_computation(
        lambda d, _: (expanded := d.expand((2, *d.batch_shape))).log_prob(expanded.sample((3,))), dtype=dtype
    )


@pytest.mark.parametrize("name", CASES)
def test_distribution_round_trips_through_pickle_and_keeps_samples_detached(name):
    distribution = CASES[name](distributions, Parameters(ctensor))
    samples = distribution.sample((2,))
    assert not samples.requires_grad
    assert pickle.loads(pickle.dumps(distribution)).log_prob(samples).equal(distribution.log_prob(samples))


@pytest.mark.parametrize(
    "name", ["MultivariateNormal", "MultivariateNormal-precision", "LowRankMultivariateNormal", "Wishart"]
)
@pytest.mark.parametrize("attribute", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_covariance_forms_match_pytorch(name, attribute):
    assert_computation_matches(lambda D, p: getattr(CASES[name](D, p), attribute))


@pytest.mark.parametrize(
    "compute",
    [
        lambda D, t: D.Normal(0.0, -1.0),
        lambda D, t: D.Normal(t([math.nan]), 1),
        lambda D, t: D.Normal([0.0], 1),
        lambda D, t: D.Normal(0.0, 1.0).log_prob(0.5),
        lambda D, t: D.Normal(t([0.0, 1]), 1).log_prob(t([0.0, 1, 2])),
        lambda D, t: D.Normal(0.0, -1.0, validate_args=False).sample(),
        lambda D, t: D.Uniform(1.0, 1.0),
        lambda D, t: D.Beta(1.0, 0.0),
        lambda D, t: D.StudentT(0.0),
        lambda D, t: D.Gumbel(0.0, -1.0),
        lambda D, t: D.Geometric(0.0),
        lambda D, t: D.Bernoulli(),
        lambda D, t: D.Bernoulli(0.5, 0.5),
        lambda D, t: D.Bernoulli(0.5).log_prob(t(0.5)),
        lambda D, t: D.Categorical(t(1.0)),
        lambda D, t: D.Categorical(t([-1.0, 2])),
        lambda D, t: D.Categorical(logits=t([-math.inf, -math.inf])),
        lambda D, t: D.Categorical(t([1.0, 2])).log_prob(t(2)),
        lambda D, t: D.Categorical(t([1.0, 2])).log_prob(t(0.5)),
        lambda D, t: D.OneHotCategorical(t([0.0, 0])),
        lambda D, t: D.OneHotCategorical(t([1.0, 2])).log_prob(t([1.0])),
        lambda D, t: D.Poisson(1.0).log_prob(t(math.inf)),
        lambda D, t: D.Binomial(t([1, 2]), 0.5).enumerate_support(),
        lambda D, t: D.Multinomial(t(2), t([1.0, 2])),
        lambda D, t: D.MultivariateNormal(t([0.0, 0]), t([[1.0, 2], [2, 1]])),
        lambda D, t: D.MultivariateNormal(t([0.0, 0])),
        lambda D, t: D.Independent(D.Normal(0.0, 1.0), 1),
        lambda D, t: D.MixtureSameFamily(D.Categorical(t([1.0, 2])), D.Normal(t([0.0, 1, 2]), 1)),
        lambda D, t: D.TransformedDistribution(D.Normal(0.0, 1.0), D.SoftmaxTransform()),
        lambda D, t: D.TransformedDistribution(D.Normal(0.0, 1.0), (D.ExpTransform(),)),
    ],
)
def test_invalid_argument_raises_pytorch_exception(compute):
    assert_both_raise(lambda library: compute(library.distributions, library.tensor))


@pytest.mark.parametrize(
    "compute",
    [
        lambda D, t: D.Categorical(logits=t([0.0, -math.inf, 1])).entropy(),
        lambda D, t: D.Categorical(logits=t([1, 2])).probs,
        lambda D, t: D.Categorical(t([[1.0, 0], [1, 3]])).log_prob(t([[0.0], [1]])),
        lambda D, t: D.Bernoulli(t([0.0, 0.5, 1])).log_prob(t([[0.0], [1]])),
        lambda D, t: D.Bernoulli(t([0.0, 0.5, 1])).mode,
        lambda D, t: D.Binomial(4, t([0.0, 0.5, 1])).log_prob(t([[0], [4]])),
        lambda D, t: D.Geometric(t([1.0, 0.5])).log_prob(t([[0], [2]])),
        lambda D, t: D.NegativeBinomial(t([0.0, 2]), 0.5).log_prob(t([[0.0], [2]])),
        lambda D, t: D.Multinomial(2, logits=t([0.0, -math.inf])).log_prob(t([[2.0, 0], [1, 1]])),
        lambda D, t: D.Poisson(t([0.0, 2])).log_prob(t([[0], [1]])),
        lambda D, t: D.Beta(t([1, 0.5, 2]), 1).log_prob(t([[0.0], [1]])),
        lambda D, t: D.Dirichlet(t([[0.5, 0.7], [1, 1], [0.5, 3]])).mode,
        lambda D, t: D.Gamma(t([1, 0.5, 2]), 1).log_prob(0.0),
        lambda D, t: D.Uniform(0, 2).log_prob(t([0.0, 2])),
        lambda D, t: D.HalfNormal(1.0, validate_args=False).log_prob(t(-1.0)),
        lambda D, t: D.Normal(0.0, 1.0, validate_args=False).log_prob(0.5),
        lambda D, t: D.Normal(t([0.0]).expand(0), 1.0).sample((2,)),
        lambda D, t: D.Laplace(0.0, 1.0).cdf(t([-math.inf, 0, math.inf])),
        lambda D, t: D.StudentT(t([0.5, 1, 2, 3])).variance,
        lambda D, t: D.Pareto(1.0, t([0.5, 1, 2, 3])).variance,
        lambda D, t: D.GeneralizedPareto(0.0, 1.0, t([0.0, -1])).log_prob(t([[0.5], [1]])),
        lambda D, t: D.ContinuousBernoulli(t([0.5, 0.5005])).log_prob(t(0.3)),
        lambda D, t: D.ExponentialFamily.entropy(D.Gamma(t([1.0, 2]), 3)),
    ],
)
def test_edge_case_matches_pytorch(compute):
    assert_matches_torch(lambda library: compute(library.distributions, library.tensor))


def test_default_validation_can_be_disabled(monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)
    distributions.Distribution.set_default_validate_args(False)
    assert distributions.Normal(0.0, -1.0).scale == -1
    with pytest.raises(ValueError, match="Expected parameter scale"):
        distributions.Normal(0.0, -1.0, validate_args=True)


def test_subclass_with_own_constructor_must_define_expand():
    class ScaledNormal(distributions.Normal):
        def __init__(self, log_scale):
            self.log_scale = log_scale
            super().__init__(0.0, log_scale.exp())

    class ExpandableNormal(ScaledNormal):
        def expand(self, batch_shape, _instance=None):
            expanded = self._get_checked_instance(ExpandableNormal, _instance)
            expanded.log_scale = self.log_scale.expand(batch_shape)
            return super().expand(batch_shape, expanded)

    with pytest.raises(NotImplementedError, match="its own expand"):
        ScaledNormal(ctensor.zeros(2)).expand((3, 2))
    expanded = ExpandableNormal(ctensor.zeros(2)).expand((3, 2))
    assert type(expanded) is ExpandableNormal and expanded.log_scale.shape == expanded.sample().shape == (3, 2)


def test_minimal_subclass_warns_of_missing_constraints():
    with pytest.warns(UserWarning, match="arg_constraints"):
        distribution = type("Minimal", (distributions.Distribution,), {})()
    with pytest.warns(UserWarning, match="support"):
        distribution._validate_sample(ctensor.zeros(()))
    with pytest.raises(NotImplementedError, match="Minimal does not implement expand"):
        distribution.expand((2,))


def test_lazy_property_keeps_gradient_when_first_read_without_grad():
    distribution = distributions.Categorical(logits=ctensor.zeros(2, requires_grad=True))
    with ctensor.no_grad():
        distribution.sample()
    assert distribution.probs.requires_grad


def test_kumaraswamy_mode_maximizes_density():
    distribution, grid = distributions.Kumaraswamy(2.0, 5.0), ctensor.linspace(0.01, 0.99, 981)
    assert abs(distribution.mode - grid[distribution.log_prob(grid).argmax()]) < 2e-3


def test_wishart_samples_have_its_moments():
    ctensor.manual_seed(0)
    distribution = CASES["Wishart"](distributions, Parameters(ctensor))
    scores = ((distribution.rsample((3000,)) - distribution.mean) / distribution.stddev).detach()
    assert scores.mean(0).abs().max() < 0.1 and (scores.std(0) - 1).abs().max() < 0.1


def test_lkj_correlations_have_the_marginal_variance():
    ctensor.manual_seed(0)
    factors = distributions.LKJCholesky(4, 1.5).sample((5000,))
    variances = distributions.utils.tril_matrix_to_vec(factors @ factors.mT, -1).var(0)
    np.testing.assert_allclose(variances, 1 / (2 * 1.5 + 4 - 1), 0.07)


def test_batched_mixtures_with_shared_weights_choose_components_independently():
    components = distributions.Normal(ctensor.tensor([-9.0, 9.0]).expand(100, 2), 1.0)
    mixture = distributions.MixtureSameFamily(distributions.Categorical(ctensor.ones(2)), components)
    ctensor.manual_seed(0)
    assert 30 < (mixture.sample() > 0).sum() < 70


def test_normal_cdf_and_icdf_are_accurate_in_the_lower_tail():
    normal, values = distributions.Normal(0.0, 1.0), ctensor.tensor([-12.0, -6.0])
    np.testing.assert_allclose(normal.cdf(values), scipy.stats.norm.cdf(values.numpy()), 1e-4)
    assert_results_close(normal.icdf(normal.cdf(values)), torch.tensor([-12.0, -6.0]))


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch)])
@pytest.mark.parametrize("name", CASES)
def test_saved_distribution_works_in_the_other_library(name, writer, reader):
    distribution = CASES[name](writer.distributions, Parameters(writer, "float32"))
    if writer is torch and name == "Gumbel":  # PyTorch pickles an inverse transform without its base
        distribution = distribution.base_dist
    loaded = transfer_object(distribution, writer, reader)
    assert type(loaded).__module__.startswith(reader.__name__)
    sample = loaded.expand((2, *loaded.batch_shape)).sample()
    log_probs = {reader: loaded.log_prob(sample), writer: distribution.log_prob(writer.from_dlpack(sample.clone()))}
    assert_results_close(log_probs[ctensor], log_probs[torch], 1e-4)


@pytest.mark.parametrize("name", [name for name in CASES if "Normal" in name or name == "Wishart"])
def test_distribution_works_under_autocast(name):
    def compute_results():
        ctensor.manual_seed(0)
        distribution = CASES[name](distributions, Parameters(ctensor, "float32"))
        log_probs = distribution.log_prob(distribution.rsample() if name != "Wishart" else distribution.mean)
        return log_probs.detach(), distributions.kl_divergence(distribution, distribution).detach()

    expected = compute_results()
    with ctensor.autocast("cpu"):
        for actual_values, expected_values in zip(compute_results(), expected, strict=True):
            np.testing.assert_allclose(actual_values.float(), expected_values, 0.1, 0.1)
