"""Sample distributions, which either library can build from the same random parameters."""

import numpy as np


class Parameters:
    """Create seeded leaf tensors in each domain, with the default shape [2, 3], and keep them in `leaves`."""

    def __init__(self, library, dtype="float64", device="cpu", seed=0):
        self.library, self.rng, self.leaves = library, np.random.default_rng(seed), []
        self.options = {"dtype": getattr(library, dtype), "device": device}

    def make_constant(self, values):
        return self.library.tensor(values, **self.options)

    def make_uniform(self, low, high, shape):
        self.leaves.append(self.make_constant(self.rng.uniform(low, high, shape or (2, 3))).requires_grad_())
        return self.leaves[-1]

    def make_real(self, *shape):
        return self.make_uniform(-2, 2, shape)

    def make_positive(self, *shape):
        return self.make_uniform(0.4, 6, shape)

    def make_fraction(self, *shape):
        return self.make_uniform(0.05, 0.95, shape)

    def make_covariance(self, *batch_shape):
        factor = self.make_real(*batch_shape, 3, 3)
        return factor @ factor.mT + self.make_constant(np.eye(3))


def _make_positive_pair_case(name):
    return lambda D, p: getattr(D, name)(p.make_positive(), p.make_positive(3))


def _make_probability_cases(name, get_arguments=lambda p: ()):
    return {
        name: lambda D, p: getattr(D, name)(*get_arguments(p), probs=p.make_fraction()),
        f"{name}-logits": lambda D, p: getattr(D, name)(*get_arguments(p), logits=p.make_real()),
    }


_POSITIVE_PAIRS = "Beta FisherSnedecor Gamma InverseGamma Kumaraswamy Pareto Weibull"
_LOCATION_SCALES = "Cauchy Gumbel Laplace LogisticNormal LogNormal Normal VonMises"
_PROBABILITIES = (
    "Bernoulli Categorical ContinuousBernoulli Geometric OneHotCategorical OneHotCategoricalStraightThrough"
)

# Each takes a `distributions` module and a `Parameters`. A name starts with that of the class.
CASES = {
    **{name: _make_positive_pair_case(name) for name in _POSITIVE_PAIRS.split()},
    **{
        name: lambda D, p, name=name: getattr(D, name)(p.make_real(3), p.make_positive(2, 1))
        for name in _LOCATION_SCALES.split()
    },
    **{
        name: lambda D, p, name=name: getattr(D, name)(p.make_positive())
        for name in ("Chi2", "Dirichlet", "Exponential", "HalfCauchy", "HalfNormal", "Poisson")
    },
    **{key: case for name in _PROBABILITIES.split() for key, case in _make_probability_cases(name).items()},
    **_make_probability_cases("Binomial", lambda p: [30]),
    **_make_probability_cases("Multinomial", lambda p: [7]),
    **_make_probability_cases("NegativeBinomial", lambda p: [p.make_positive(3)]),
    **_make_probability_cases("RelaxedBernoulli", lambda p: [p.make_uniform(1, 3, [1])]),
    **_make_probability_cases("RelaxedOneHotCategorical", lambda p: [p.make_positive(1)]),
    "Normal-numbers": lambda D, p: D.Normal(1, 2.5),
    "Categorical-unbatched": lambda D, p: D.Categorical(p.make_fraction(4)),
    "GeneralizedPareto": lambda D, p: D.GeneralizedPareto(p.make_real(), 2.0, p.make_real() / 2),
    "StudentT": lambda D, p: D.StudentT(p.make_positive(), p.make_real(3), 2.0),
    "Uniform": lambda D, p: D.Uniform(p.make_real() / 4 + 0.1, p.make_positive() / 8 + 0.6),
    "LKJCholesky": lambda D, p: D.LKJCholesky(3, p.make_positive(2)),
    "Wishart": lambda D, p: D.Wishart(p.make_positive(2) + 3, p.make_covariance()),
    "MultivariateNormal": lambda D, p: D.MultivariateNormal(p.make_real(), p.make_covariance()),
    "MultivariateNormal-precision": lambda D, p: D.MultivariateNormal(
        p.make_real(), precision_matrix=p.make_covariance(4, 1)
    ),
    "MultivariateNormal-tril": lambda D, p: D.MultivariateNormal(
        p.make_real(3), scale_tril=p.make_positive(2, 3, 3).tril()
    ),
    "LowRankMultivariateNormal": lambda D, p: D.LowRankMultivariateNormal(
        p.make_real(), p.make_real(2, 3, 2), p.make_positive(3)
    ),
    "Independent": lambda D, p: D.Independent(D.Normal(p.make_real(), p.make_positive()), 1),
    "MixtureSameFamily": lambda D, p: D.MixtureSameFamily(
        D.Categorical(logits=p.make_real()), D.Normal(p.make_real(), p.make_positive())
    ),
    "MixtureSameFamily-vectors": lambda D, p: D.MixtureSameFamily(
        D.Categorical(p.make_fraction(2)), D.Independent(D.Laplace(p.make_real(), 1.0), 1)
    ),
    "TransformedDistribution": lambda D, p: D.TransformedDistribution(
        D.Normal(p.make_real(3), 0.5), [D.TanhTransform(cache_size=1), D.AffineTransform(1, -p.make_positive())]
    ),
    "TransformedDistribution-events": lambda D, p: D.TransformedDistribution(
        D.Normal(p.make_real(), 1.0), [D.CorrCholeskyTransform(), D.ReshapeTransform((3, 3), (9,))]
    ),
}
