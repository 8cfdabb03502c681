"""The base class of all distributions."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import ctensor
from ctensor import Size, Tensor
from ctensor._ops.validation import is_violated
from ctensor.distributions import constraints
from ctensor.distributions.utils import lazy_property

__all__ = ["Distribution"]

EMPTY_SHAPE = Size()


def _raise_not_implemented(distribution: object, name: str) -> NoReturn:
    raise NotImplementedError(f"{type(distribution).__name__} does not implement {name}")


def make_abstract_property(name: str) -> Any:
    """Return a property that raises until a subclass overrides it, with a property or a class attribute."""
    return property(lambda self: _raise_not_implemented(self, name))


class Distribution:
    """Represent a batch of probability distributions.

    A sample has the shape `sample_shape + batch_shape + event_shape`. With `validate_args`, which is on by default,
    the parameters are checked against `arg_constraints`, and the arguments of `log_prob` and `cdf` against `support`.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = make_abstract_property("arg_constraints")
    support: Any = make_abstract_property("support")
    mean: Any = make_abstract_property("mean")
    mode: Any = make_abstract_property("mode")
    variance: Any = make_abstract_property("variance")

    _validate_args = __debug__
    # `expand` expands the first, which are tensors or distributions whose leading dimensions are the batch, and shares
    # the second. It skips those that the instance has not stored.
    _batched_attributes: ClassVar[tuple[str, ...]] = ()
    _shared_attributes: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Enable or disable validation for all distributions that were given no `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"value must be True or False, but got {value!r}")
        Distribution._validate_args = value

    def __init__(
        self, batch_shape: Any = EMPTY_SHAPE, event_shape: Any = EMPTY_SHAPE, validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = batch_shape, event_shape
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    def _warn_of_missing_constraint(self, name: str) -> None:
        warnings.warn(
            f"{type(self)} does not define `{name}`, which validation needs; define it, or pass validate_args=False",
            stacklevel=3,
        )

    def _validate_parameters(self) -> None:
        try:
            arg_constraints = self.arg_constraints
        except NotImplementedError:
            return self._warn_of_missing_constraint("arg_constraints")
        stored = self.__dict__
        for name, constraint in arg_constraints.items():
            if name not in stored and isinstance(getattr(type(self), name, None), lazy_property):
                continue
            if not isinstance(constraint, constraints._Dependent) and is_violated(
                constraint.check(value := getattr(self, name))
            ):
                raise ValueError(
                    f"Expected parameter {name} ({type(value).__name__} of shape {tuple(value.shape)}) of distribution "
                    f"{self!r} to satisfy the constraint {constraint!r}, but found invalid values:\n{value}"
                )

    def _validate_sample(self, value: Tensor) -> None:
        """Raise ValueError unless `value` is in the support, and broadcasts with the batch."""
        if not isinstance(value, Tensor):
            raise ValueError(f"value must be a Tensor, but got {type(value).__name__}")
        shape, expected_shape = tuple(value.shape), (*self._batch_shape, *self._event_shape)
        if shape != expected_shape:
            if self._event_shape and shape[-len(self._event_shape) :] != tuple(self._event_shape):
                raise ValueError(
                    f"value.shape must end with event_shape={list(self._event_shape)}, but got {list(shape)}"
                )
            for size, expected_size in zip(reversed(shape), reversed(expected_shape), strict=False):
                if size != expected_size and size != 1 and expected_size != 1:
                    raise ValueError(
                        f"value must be broadcastable with batch_shape + event_shape, {list(expected_shape)}, "
                        f"but got shape {list(shape)}"
                    )
        try:
            support = self.support
        except NotImplementedError:
            return self._warn_of_missing_constraint("support")
        if is_violated(support.check(value)):
            raise ValueError(
                f"Expected value argument ({type(value).__name__} of shape {shape}) to be within the support "
                f"({support!r}) of the distribution {self!r}, but found invalid values:\n{value}"
            )

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Any:
        """Return the object that `cls.expand` fills: `_instance`, which a subclass passes, or a new one."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            raise NotImplementedError(
                f"{type(self).__name__} overrides {cls.__name__}.__init__, so it must also define its own expand()"
            )
        return self.__new__(type(self))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """Return this distribution with its batch expanded to `batch_shape`. The parameters are views."""
        if not self._batched_attributes:
            _raise_not_implemented(self, "expand")
        library_class = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
        expanded, stored = self._get_checked_instance(library_class, _instance), self.__dict__
        batch_shape, batch_ndim = Size(batch_shape), len(self._batch_shape)
        for name in filter(stored.__contains__, self._batched_attributes):
            shape = stored[name].batch_shape if isinstance(stored[name], Distribution) else stored[name].shape
            setattr(expanded, name, stored[name].expand(batch_shape + shape[batch_ndim:]))
        for name in filter(stored.__contains__, self._shared_attributes):
            setattr(expanded, name, stored[name])
        Distribution.__init__(expanded, batch_shape, self._event_shape, validate_args=False)
        expanded._validate_args = self._validate_args
        return expanded

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        """Return the shape of the result of `sample(sample_shape)`."""
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _broadcast_support(self, values: Tensor, expand: bool) -> Tensor:
        """Insert the batch dimensions after dimension 0 of `values`, which has one event for each index."""
        values = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    @property
    def batch_shape(self) -> Size:
        """Return the shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """Return the shape of one sample from one distribution of the batch."""
        return self._event_shape

    @property
    def stddev(self) -> Tensor:
        """Return the standard deviation."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        """Draw samples that have no gradient."""
        with ctensor.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        """Draw samples that are differentiable functions of the parameters."""
        _raise_not_implemented(self, "rsample")

    def sample_n(self, n: int) -> Tensor:
        """Return `sample((n,))`. Deprecated."""
        warnings.warn("sample_n(n) is deprecated; use sample((n,))", FutureWarning, stacklevel=2)
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the probability density or mass at `value`."""
        _raise_not_implemented(self, "log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """Return the cumulative distribution function at `value`."""
        _raise_not_implemented(self, "cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """Return the quantile for the probability `value`."""
        _raise_not_implemented(self, "icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return every possible event along dimension 0. The batch dimensions have size 1 unless `expand` is True."""
        _raise_not_implemented(self, "enumerate_support")

    def entropy(self) -> Tensor:
        """Return the entropy in nats."""
        _raise_not_implemented(self, "entropy")

    def perplexity(self) -> Tensor:
        """Return the exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        parameters = {name: self.__dict__[name] for name in self.arg_constraints if name in self.__dict__}
        entries = [f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in parameters.items()]
        return f"{type(self).__name__}({', '.join(entries)})"
