# Written by tools/make_stubs.py. Do not edit.
from typing import Any

ConjugateLink: Any
ConjugateSet: Any

def has_conjugate_storage(input: Any) -> Any:
    """Return whether `input` is a conjugate view, or a view of one."""

make_conjugate_view: Any
