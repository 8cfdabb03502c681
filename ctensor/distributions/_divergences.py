"""The KL divergences between the built-in distributions."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import ctensor
from ctensor import Tensor
from ctensor._ops.validation import is_violated
from ctensor.distributions.bernoulli import Bernoulli
from ctensor.distributions.beta import Beta
from ctensor.distributions.binomial import Binomial
from ctensor.distributions.categorical import Categorical
from ctensor.distributions.cauchy import Cauchy
from ctensor.distributions.continuous_bernoulli import ContinuousBernoulli
from ctensor.distributions.dirichlet import Dirichlet
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.exponential import Exponential
from ctensor.distributions.gamma import Gamma
from ctensor.distributions.geometric import Geometric
from ctensor.distributions.gumbel import Gumbel
from ctensor.distributions.half_normal import HalfNormal
from ctensor.distributions.independent import Independent
from ctensor.distributions.kl import kl_divergence, register_kl
from ctensor.distributions.laplace import Laplace
from ctensor.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from ctensor.distributions.multivariate_normal import MultivariateNormal
from ctensor.distributions.normal import Normal
from ctensor.distributions.one_hot_categorical import OneHotCategorical
from ctensor.distributions.pareto import Pareto
from ctensor.distributions.poisson import Poisson
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.uniform import Uniform
from ctensor.distributions.utils import LOG_SQRT_TAU, _sum_rightmost, compute_log_beta, euler_constant
from ctensor.nn.functional import logsigmoid


def _register_pairs(types_p: type | tuple[type, ...], *types_q: type) -> Callable[[Any], Any]:
    """Return a decorator that registers a function for every combination of the classes."""

    def register(function: Any) -> Any:
        for pair in itertools.product(types_p if isinstance(types_p, tuple) else [types_p], types_q):
            register_kl(*pair)(function)
        return function

    return register


# ---- Distributions of one family


@_register_pairs(Normal, Normal)
def _compute_normal_kl(p: Normal, q: Normal) -> Tensor:
    scale_ratio = p.scale / q.scale
    return (scale_ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - scale_ratio.log()


@_register_pairs(Laplace, Laplace)
def _compute_laplace_kl(p: Laplace, q: Laplace) -> Tensor:
    distance = (p.loc - q.loc).abs()
    return (distance + p.scale * (-distance / p.scale).exp()) / q.scale - 1 - (p.scale / q.scale).log()


@_register_pairs(Cauchy, Cauchy)
def _compute_cauchy_kl(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@_register_pairs(Exponential, Exponential)
def _compute_exponential_kl(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@_register_pairs(Gamma, Gamma)
def _compute_gamma_kl(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + (b.lgamma() - a.lgamma()) + a * (ratio - 1) - b * ratio.log()


@_register_pairs(Dirichlet, Dirichlet)
def _compute_dirichlet_kl(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return q._log_normalizer(b) - p._log_normalizer(a) + ((a - b) * p._compute_mean_log()).sum(-1)


@_register_pairs(Beta, Beta)
def _compute_beta_kl(p: Beta, q: Beta) -> Tensor:
    return _compute_dirichlet_kl(p._dirichlet, q._dirichlet)


@_register_pairs(Pareto, Pareto)
def _compute_pareto_kl(p: Pareto, q: Pareto) -> Tensor:
    divergence = _compute_exponential_kl(p.base_dist, q.base_dist) + q.alpha * (p.scale / q.scale).log()
    return divergence.masked_fill(p.scale < q.scale, math.inf)


@_register_pairs(Uniform, Uniform)
def _compute_uniform_kl(p: Uniform, q: Uniform) -> Tensor:
    return _exclude_unsupported(((q.high - q.low) / (p.high - p.low)).log(), p, q)


@_register_pairs(Poisson, Poisson)
def _compute_poisson_kl(p: Poisson, q: Poisson) -> Tensor:
    return q.rate - p.rate + p.rate * (p.rate.log() - q.rate.log())


def _weight_log_ratio(p_probs: Tensor, q_probs: Tensor, log_ratio: Tensor) -> Tensor:
    """Return each outcome's term of the divergence. The probabilities decide the limits, since logits are clamped."""
    return (p_probs * log_ratio).masked_fill(q_probs == 0, math.inf).masked_fill(p_probs == 0, 0)


@_register_pairs(Bernoulli, Bernoulli)
def _compute_bernoulli_kl(p: Bernoulli, q: Bernoulli) -> Tensor:
    success_term = _weight_log_ratio(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return success_term + _weight_log_ratio(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@_register_pairs(Categorical, Categorical)
def _compute_categorical_kl(p: Categorical, q: Categorical) -> Tensor:
    return _weight_log_ratio(p.probs, q.probs, p.logits - q.logits).sum(-1)


@_register_pairs(OneHotCategorical, OneHotCategorical)
def _compute_one_hot_kl(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _compute_categorical_kl(p._categorical, q._categorical)


def _compute_trial_kl(p: Any, q: Any) -> Tensor:
    """Return the divergence between single trials with the success probabilities of `p` and `q`."""
    return p.probs * (p.logits - q.logits) + ((-p.probs).log1p() - (-q.probs).log1p())


@_register_pairs(Binomial, Binomial)
def _compute_binomial_kl(p: Binomial, q: Binomial) -> Tensor:
    if is_violated(p.total_count >= q.total_count):
        raise NotImplementedError(
            f"q.total_count must not exceed p.total_count, but got {q.total_count} and {p.total_count}"
        )
    return (p.total_count * _compute_trial_kl(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@_register_pairs(Geometric, Geometric)
def _compute_geometric_kl(p: Geometric, q: Geometric) -> Tensor:
    return -(p.entropy() + q.logits + (-q.probs).log1p() / p.probs)


@_register_pairs((MultivariateNormal, LowRankMultivariateNormal), MultivariateNormal, LowRankMultivariateNormal)
def _compute_gaussian_kl(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"q must have p's event_shape, {list(p.event_shape)}, but got {list(q.event_shape)}")
    is_low_rank = isinstance(p, LowRankMultivariateNormal)
    factor = p._unbroadcasted_cov_factor if is_low_rank else p._unbroadcasted_scale_tril
    # trace(q.precision_matrix @ p.covariance_matrix), with the factor's columns as a new first batch dimension.
    batch_ndim = max(len(p.batch_shape), len(q.batch_shape))
    trace = q._compute_mahalanobis(factor[(None,) * (batch_ndim + 2 - factor.ndim)].movedim(-1, 0)).sum(0)
    if is_low_rank:
        trace = trace + (p._unbroadcasted_cov_diag * q._compute_precision_diagonal()).sum(-1)
    distance = q._compute_mahalanobis(p.loc - q.loc)
    return (trace + distance - p.event_shape[0]) / 2 + (q._compute_half_log_det() - p._compute_half_log_det())


@_register_pairs(HalfNormal, HalfNormal)
def _compute_half_normal_kl(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _compute_normal_kl(p.base_dist, q.base_dist)


@_register_pairs(TransformedDistribution, TransformedDistribution)
def _compute_transformed_kl(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError(f"p and q must have equal transforms and event shapes, but got {p} and {q}")
    return kl_divergence(p.base_dist, q.base_dist)


@_register_pairs(Independent, Independent)
def _compute_independent_kl(p: Independent, q: Independent) -> Tensor:
    if (ndim := p.reinterpreted_batch_ndims) != q.reinterpreted_batch_ndims:
        raise NotImplementedError(
            f"q must have p's reinterpreted_batch_ndims, {ndim}, but got {q.reinterpreted_batch_ndims}"
        )
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), ndim)


@_register_pairs(ExponentialFamily, ExponentialFamily)
def _compute_bregman_divergence(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise NotImplementedError(f"no KL(p || q) is registered for p {type(p).__name__} and q {type(q).__name__}")
    targets = q._natural_params
    displacements = [target - origin.detach() for origin, target in zip(p._natural_params, targets, strict=True)]
    return q._log_normalizer(*targets) - p._extrapolate_log_normalizer(displacements)


# ---- Divergences as -p.entropy() minus the mean of q.log_prob, which needs only a few expectations under p.


def _exclude_unsupported(divergence: Tensor, p: Distribution, q: Distribution) -> Tensor:
    """Replace `divergence` with infinity where the support of `p`, an interval, extends beyond that of `q`."""
    for name, unbounded, is_beyond in (("lower_bound", -math.inf, operator.lt), ("upper_bound", math.inf, operator.gt)):
        is_unsupported = is_beyond(getattr(p.support, name, unbounded), getattr(q.support, name, unbounded))
        if isinstance(is_unsupported, Tensor):  # the bounds of the registered pairs are otherwise nested
            divergence = divergence.masked_fill(is_unsupported, math.inf)
    return divergence


def _compute_uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    """Return the mean of the logarithm over an interval."""
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


# The mean of log(x), and that of exp(-x / scale) as a logarithm.
_MEAN_LOGS: dict[type, Callable[[Any], Tensor]] = {
    Beta: lambda p: p._dirichlet._compute_mean_log()[..., 0],
    Exponential: lambda p: -p.rate.log() - euler_constant,
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _compute_uniform_mean_log(p.low, p.high),
}
_LOG_LAPLACE_TRANSFORMS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Exponential: lambda p, scale: -(1 / (p.rate * scale)).log1p(),
    Gamma: lambda p, scale: -p.concentration * (1 / (p.rate * scale)).log1p(),
    Gumbel: lambda p, scale: (1 + p.scale / scale).lgamma() - p.loc / scale,
    Normal: lambda p, scale: (p.scale / scale).square() / 2 - p.loc / scale,
    Uniform: lambda p, scale: (((p.low - p.high) / scale).expm1() * scale / (p.low - p.high)).log() - p.low / scale,
}


def _compute_expectation(formulas: dict[type, Any], p: Distribution, *arguments: Tensor) -> Tensor:
    return next(formulas[cls] for cls in type(p).__mro__ if cls in formulas)(p, *arguments)


@_register_pairs((Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform), Normal)
def _compute_kl_to_normal(p: Distribution, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.scale.log() + LOG_SQRT_TAU - p.entropy()


@_register_pairs((Beta, ContinuousBernoulli, Gamma, Pareto, Uniform), Exponential)
def _compute_kl_to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _exclude_unsupported(q.rate * p.mean - q.rate.log() - p.entropy(), p, q)


@_register_pairs(tuple(_MEAN_LOGS), Gamma)
def _compute_kl_to_gamma(p: Distribution, q: Gamma) -> Tensor:
    exponent, negative_rate = q._natural_params
    mean_log_density = exponent * _compute_expectation(_MEAN_LOGS, p) + negative_rate * p.mean
    return _exclude_unsupported(q._log_normalizer(exponent, negative_rate) - mean_log_density - p.entropy(), p, q)


@_register_pairs(tuple(_LOG_LAPLACE_TRANSFORMS), Gumbel)
def _compute_kl_to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    mean_exponential = (_compute_expectation(_LOG_LAPLACE_TRANSFORMS, p, q.scale) + q.loc / q.scale).exp()
    return (p.mean - q.loc) / q.scale + mean_exponential + q.scale.log() - p.entropy()


@_register_pairs((Beta, ContinuousBernoulli), Uniform)
def _compute_kl_to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _exclude_unsupported(q.entropy() - p.entropy(), p, q)


@_register_pairs((Beta, ContinuousBernoulli, Uniform), ContinuousBernoulli)
def _compute_kl_to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _exclude_unsupported(q._log_normalizer(q.logits) - q.logits * p.mean - p.entropy(), p, q)


@_register_pairs(Uniform, Beta)
def _compute_uniform_to_beta_kl(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    mean_log_density = (a - 1) * _compute_uniform_mean_log(p.low, p.high) + (b - 1) * _compute_uniform_mean_log(
        1 - p.high, 1 - p.low
    )
    return _exclude_unsupported(compute_log_beta(a, b) - mean_log_density - p.entropy(), p, q)


@_register_pairs(Uniform, Pareto)
def _compute_uniform_to_pareto_kl(p: Uniform, q: Pareto) -> Tensor:
    cross_entropy = (q.alpha + 1) * _compute_uniform_mean_log(p.low, p.high) - q.alpha * q.scale.log() - q.alpha.log()
    return _exclude_unsupported(cross_entropy - p.entropy(), p, q)


@_register_pairs(Normal, Laplace)
def _compute_normal_to_laplace_kl(p: Normal, q: Laplace) -> Tensor:
    offset = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    mean_distance = math.sqrt(2) * p.scale * ((-offset.square()).exp() / math.sqrt(math.pi) + offset * offset.erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


@_register_pairs(Bernoulli, Poisson)
def _compute_bernoulli_to_poisson_kl(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()


@_register_pairs((Beta, ContinuousBernoulli, Exponential, Gamma), Pareto)
@_register_pairs((Exponential, Gamma, Pareto), Beta, ContinuousBernoulli, Uniform)
@_register_pairs((Gumbel, Laplace, Normal), Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform)
@_register_pairs(Poisson, Bernoulli, Binomial)
def _compute_infinite_kl(p: Distribution, q: Distribution) -> Tensor:
    """Return infinity, because `p` has mass outside the support of `q`."""
    return ctensor.full_like(p.mean, math.inf)
