"""Named hooks, through which a lower layer calls a function that a higher layer defines.

`ctensor._lazy_modules` binds them while `ctensor` is imported. Call one as `hooks.name(...)`: importing the name
itself would capture it before it is bound.
"""

from collections.abc import Callable
from typing import Any, NoReturn


def _raise_unbound_hook(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("hooks must not be called before `import ctensor` has finished")


from_dlpack: Callable[..., Any] = _raise_unbound_hook
get_nn_module_class: Callable[[], Any] = _raise_unbound_hook
get_optimized_module_class: Callable[[], Any] = _raise_unbound_hook
get_public_namespace: Callable[[], Any] = _raise_unbound_hook
get_make_graphed_callables: Callable[[], Any] = _raise_unbound_hook
import_numpy_handlers: Callable[[], Any] = _raise_unbound_hook
matrix_norm: Callable[..., Any] = _raise_unbound_hook
sparse_coo_tensor: Callable[..., Any] = _raise_unbound_hook
