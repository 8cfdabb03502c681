"""The samplers and the special functions that distributions use."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_positive_sample

CONCENTRATIONS = Sample(3, 4, transform=lambda a: np.exp(a.clip(-2, 2)), differentiable=False)
COUNTS = Sample(3, 4, transform=lambda a: abs(a * 40).round())
PROBABILITIES = Sample(3, 4, transform=lambda a: np.tanh(abs(a)))

CALLS = [
    call("i0", Sample(3, 4)),
    *(call(f"special.{name}", Sample(3, 4)) for name in ("i0e", "i1", "i1e", "erfcx", "log_ndtr")),
    *(call(name, CONCENTRATIONS, make_positive_sample(4)).replace(kinds="f") for name in ("igamma", "igammac")),
    call("mvlgamma", make_positive_sample(3, 4), 2),
    call("poisson", COUNTS).replace(kinds="f", is_random=True, derivatives=0),
    call("binomial", COUNTS, PROBABILITIES).replace(kinds="f", is_random=True, derivatives=0),
]
