"""Element-wise operators. Every public PointwiseSpec is included automatically."""

import numpy as np

from ctensor._spec.pointwise import POINTWISE
from tests.opinfo.calls import Sample, call, make_positive_sample

MASK = np.array([True, False, True, True])
SMALL_VALUES = Sample(3, 4, transform=lambda a: abs(a) % 4)
FRACTIONS = Sample(3, 4, transform=lambda a: 1 / (1.1 + abs(a)))
NON_FINITE_VALUES = Sample(
    3, 4, transform=lambda a: np.select([a.real > 1, a.real < -1, abs(a) < 0.3], [np.inf, -np.inf, np.nan], a)
)
# These operands avoid the operators' poles and the boundaries of their domains.
FIRST_OPERANDS = dict.fromkeys(
    ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh", "lgamma", "digamma"], make_positive_sample(3, 4)
)
FIRST_OPERANDS |= dict.fromkeys(["asin", "acos", "atanh", "tan"], FRACTIONS)
SECOND_OPERANDS = dict.fromkeys(["floor_divide", "remainder", "fmod", "true_divide", "xlogy"], make_positive_sample(4))
SECOND_OPERANDS |= dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], SMALL_VALUES)

CALLS = [
    *(
        call(
            name,
            *[FIRST_OPERANDS.get(spec.name, Sample(3, 4)), SECOND_OPERANDS.get(spec.name, Sample(4))][
                : len(spec.operands.split())
            ],
        ).replace(
            derivatives=2 if spec.grads else 0,
            pytorch_differentiates=spec.name != "floor_divide",
        )
        for spec in POINTWISE
        if not spec.name.startswith("_")
        for name in (spec.name, *spec.aliases)
    ),
    *(
        call(name, Sample(3, 4), Sample(4), **alpha)
        for name in ("add", "sub", "subtract", "rsub")
        for alpha in ({}, {"alpha": 2})
    ),
    *(call("div", Sample(3, 4), make_positive_sample(4), rounding_mode=mode) for mode in (None, "trunc", "floor")),
    call("divide", Sample(3, 4), 2),
    *(call("pow", make_positive_sample(3, 4), exponent) for exponent in (SMALL_VALUES, 2, 3, 0.5, -0.5, 1.5)),
    call("float_power", make_positive_sample(3, 4), 1.5),
    *(call(name, Sample(3, 4)) for name in ("square", "positive", "conj", "resolve_conj", "resolve_neg", "round")),
    call("round", Sample(3, 4), decimals=1),
    *(call("clamp", Sample(3, 4), *bounds) for bounds in ([0, 1], [None, 1], [Sample(4), make_positive_sample(4)])),
    *(call(name, Sample(3, 4), 1) for name in ("clip", "clamp_min", "clamp_max")),
    call("where", MASK, Sample(3, 4), Sample(4)),
    call("masked_fill", Sample(3, 4), MASK, 1),
    call("lerp", Sample(3, 4), Sample(4), 0.25),
    call("lerp", Sample(3, 4), Sample(4), FRACTIONS),
    call("addcmul", Sample(3, 4), Sample(4), Sample(3, 1), value=2),
    call("addcdiv", Sample(3, 4), Sample(4), make_positive_sample(3, 1), value=2),
    call("polar", make_positive_sample(3, 4), Sample(4)),
    call("nextafter", Sample(3, 4), Sample(4)),
    call("heaviside", Sample(3, 4, transform=np.trunc), Sample(4)).replace(kinds="buif", derivatives=0),
    call("nan_to_num", NON_FINITE_VALUES).replace(kinds="fc"),
    call("nan_to_num", Sample(3, 4), 1, 2, -2),
    call("logit", FRACTIONS).replace(kinds="f"),
    call("logit", Sample(3, 4), 0.2),
    call("logaddexp2", Sample(3, 4), Sample(4)),
    call("isclose", Sample(3, 4), Sample(4), 0.5, 0.5),
    *(call(name, Sample(3, 4), Sample(3, 4)).replace(derivatives=0) for name in ("allclose", "equal")),
]
