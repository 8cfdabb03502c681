"""The class of `torch.__version__`, which checkpoints often record."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Self

_MAX_LENGTH = 256  # an untrusted pickle can construct many versions from one shared string
_VERSION_PATTERN = re.compile(r"v?(\d+(?:\.\d+)*)(?:(a|b|rc)(\d*))?(?:\.post(\d+))?(?:\.dev(\d+))?(?:\+(.+))?")


def _compute_sort_key(version: object) -> tuple[Any, ...] | None:
    """Return a key that orders versions as PEP 440 does, or None if `version` is not one."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else version
    if not isinstance(text, str) or not (match := _VERSION_PATTERN.fullmatch(text)):
        return None
    release, phase, phase_number, post_number, dev_number, local_label = match.groups()
    default_phase = "" if dev_number and not post_number else "z"  # 1.0.dev0 < 1.0a0 < 1.0rc0 < 1.0
    return (
        [int(component) for component in re.sub(r"(\.0+)+$", "", release).split(".")],
        (phase or default_phase, int(phase_number or 0)),
        int(post_number or -1),
        int(dev_number) if dev_number else math.inf,
        local_label or "",
    )


def _create_comparison(compare: Callable[[Any, Any], bool]) -> Callable[..., bool]:
    def compare_versions(self: str, other: object) -> bool:
        left_key, right_key = _compute_sort_key(self), _compute_sort_key(other)
        return compare(left_key, right_key) if left_key and right_key else compare(str(self), other)

    return compare_versions


class TorchVersion(str):
    """A string that compares as a version with strings and tuples: "2.13.0" is greater than "2.9" and (2, 9)."""

    __slots__ = ()

    def __new__(cls, version: str) -> Self:
        if not isinstance(version, str):
            raise TypeError(f"version must be a str, but got {type(version).__name__}")
        if len(version) > _MAX_LENGTH:
            raise ValueError(f"version must have at most {_MAX_LENGTH} characters, but got {len(version)}")
        return super().__new__(cls, version)

    __eq__ = _create_comparison(operator.eq)
    __ne__ = _create_comparison(operator.ne)
    __lt__ = _create_comparison(operator.lt)
    __le__ = _create_comparison(operator.le)
    __gt__ = _create_comparison(operator.gt)
    __ge__ = _create_comparison(operator.ge)
    __hash__ = str.__hash__
