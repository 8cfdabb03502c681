"""Keep libraries from detecting `DataLoader.state_dict` in a PyTorch program.

PyTorch's DataLoader has no such method. A library that finds one calls it after every batch, as accelerate does, or
resumes from it, which changes the program's batches.
"""

import opcode
import sys
from typing import Any

_ATTRIBUTE_OPCODES = ("LOAD_ATTR", "LOAD_METHOD")


def hide_state_methods(loader_class: Any) -> None:
    """Provide the methods to an expression such as `loader.state_dict`, but not to `hasattr`, `getattr` or a Protocol.

    Workers also stop calling a dataset's own `state_dict`, until the program has used one of the methods.
    """
    methods = {name: vars(loader_class)[name] for name in ("state_dict", "load_state_dict")}

    def get_attribute(loader: Any, name: str) -> Any:
        if name in methods:
            caller = sys._getframe(1)
            if opcode.opname[caller.f_code.co_code[caller.f_lasti]] in _ATTRIBUTE_OPCODES:
                loader._tracks_dataset_state = True
                return methods[name].__get__(loader)
        return object.__getattribute__(loader, name)  # raises the original error, which may be a property's

    for name in methods:
        delattr(loader_class, name)
    loader_class.__getattr__, loader_class._tracks_dataset_state = get_attribute, False
