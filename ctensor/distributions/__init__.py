"""Probability distributions, as `torch.distributions`."""

from ctensor.distributions import _divergences, constraints, transforms, utils
from ctensor.distributions.bernoulli import Bernoulli
from ctensor.distributions.beta import Beta
from ctensor.distributions.binomial import Binomial
from ctensor.distributions.categorical import Categorical
from ctensor.distributions.cauchy import Cauchy
from ctensor.distributions.chi2 import Chi2
from ctensor.distributions.constraint_registry import biject_to, transform_to
from ctensor.distributions.continuous_bernoulli import ContinuousBernoulli
from ctensor.distributions.dirichlet import Dirichlet
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.exponential import Exponential
from ctensor.distributions.fishersnedecor import FisherSnedecor
from ctensor.distributions.gamma import Gamma
from ctensor.distributions.generalized_pareto import GeneralizedPareto
from ctensor.distributions.geometric import Geometric
from ctensor.distributions.gumbel import Gumbel
from ctensor.distributions.half_cauchy import HalfCauchy
from ctensor.distributions.half_normal import HalfNormal
from ctensor.distributions.independent import Independent
from ctensor.distributions.inverse_gamma import InverseGamma
from ctensor.distributions.kl import kl_divergence, register_kl
from ctensor.distributions.kumaraswamy import Kumaraswamy
from ctensor.distributions.laplace import Laplace
from ctensor.distributions.lkj_cholesky import LKJCholesky
from ctensor.distributions.log_normal import LogNormal
from ctensor.distributions.logistic_normal import LogisticNormal
from ctensor.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from ctensor.distributions.mixture_same_family import MixtureSameFamily
from ctensor.distributions.multinomial import Multinomial
from ctensor.distributions.multivariate_normal import MultivariateNormal
from ctensor.distributions.negative_binomial import NegativeBinomial
from ctensor.distributions.normal import Normal
from ctensor.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from ctensor.distributions.pareto import Pareto
from ctensor.distributions.poisson import Poisson
from ctensor.distributions.relaxed_bernoulli import RelaxedBernoulli
from ctensor.distributions.relaxed_categorical import RelaxedOneHotCategorical
from ctensor.distributions.studentT import StudentT
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import *
from ctensor.distributions.uniform import Uniform
from ctensor.distributions.von_mises import VonMises
from ctensor.distributions.weibull import Weibull
from ctensor.distributions.wishart import Wishart

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Distribution", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma", "GeneralizedPareto", "Geometric",
    "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "InverseGamma", "Kumaraswamy", "LKJCholesky", "Laplace",
    "LogNormal", "LogisticNormal", "LowRankMultivariateNormal", "MixtureSameFamily", "Multinomial",
    "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical", "OneHotCategoricalStraightThrough",
    "Pareto", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT", "TransformedDistribution",
    "Uniform", "VonMises", "Weibull", "Wishart", "biject_to", "kl_divergence", "register_kl", "transform_to",
]  # fmt: skip
__all__ += transforms.__all__
