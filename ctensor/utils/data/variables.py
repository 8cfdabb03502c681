"""The random generators, epoch counters and `state_dict` methods on which a loader's batches depend."""

import contextlib
import copy
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ctensor._core import Tensor
from ctensor._ops.creation.factories import as_tensor
from ctensor._ops.random.primitives import default_generator
from ctensor._runtime.generator import Generator
from ctensor.utils.data.dataset import ChainDataset, ConcatDataset, Dataset
from ctensor.utils.data.file_check import MAX_SEARCHED_LENGTH
from ctensor.utils.data.generator_states import StateCache, create_placeholders, find_instances, restore_attribute

SAMPLER_CHILDREN = ("sampler", "samplers", "batch_sampler")
DATASET_CHILDREN = ("dataset", "datasets", "transform", "transforms")
_EPOCH_ATTRIBUTES = ("epoch", "_epoch")
_ARRAY_TAG = "numpy.ndarray"
_LIBRARY_MODULES = ("ctensor", "builtins", "typing", "collections")  # whose generators are not searched
_SCALAR_TYPES = frozenset({int, float, bool, str, bytes, type(None)})


def encode_value(value: Any) -> Any:
    """Return a deep copy of `value` in which NumPy's arrays and scalars are tuples, which `weights_only` accepts."""
    if type(value) in _SCALAR_TYPES:
        return value
    if type(value) in (list, tuple):
        return type(value)(value if _SCALAR_TYPES.issuperset(map(type, value)) else map(encode_value, value))
    if type(value) is dict:
        return {key: encode_value(item) for key, item in value.items()}
    if isinstance(value, Tensor):
        return value.detach().clone()  # a copy of a view would keep, and save, the whole storage
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU" and value.itemsize:
        return _ARRAY_TAG, value.dtype.str, value.shape if isinstance(value, np.ndarray) else None, value.tobytes()
    return copy.deepcopy(value)


def decode_value(value: Any) -> Any:
    """Return a copy of the argument that `encode_value` converted to `value`."""
    if type(value) is tuple and len(value) == 4 and type(value[0]) is str and value[0] == _ARRAY_TAG:
        elements = np.frombuffer(value[3], value[1])
        return elements[0] if value[2] is None else elements.reshape(value[2]).copy()
    if type(value) in (list, tuple):
        return type(value)(map(decode_value, value))
    if type(value) is dict:
        return {key: decode_value(item) for key, item in value.items()}
    return encode_value(value)


def is_stateful(value: Any) -> bool:
    """Return whether `value` saves its own position. The `state_dict` of an `nn.Module` has weights instead."""
    cls = type(value)
    return hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict") and not hasattr(cls, "named_parameters")


def get_generator_state(generator: Generator) -> bytes:
    return bytes(memoryview(generator.get_state()))


def set_generator_state(generator: Generator, state: bytes) -> None:
    generator.set_state(as_tensor(np.frombuffer(state, np.uint8).copy(), device="cpu"))


class Variable(NamedTuple):
    """Access to one piece of state. Values are never modified, can be compared, and load with `weights_only`."""

    get_value: Callable[[], Any]
    set_value: Callable[[Any], Any]


class PendingObject(NamedTuple):
    """An object whose attributes differ from the saved ones, so it may seed its restored generators again."""

    path: str
    namespaces: dict[str, dict[str, Any]]  # of this object and the others with the same root, by path
    saved_placeholders: dict[str, Any]
    has_new_generator: bool  # whether restoring has created one


class Variables(dict[str, Variable]):
    """Variables by name."""

    def capture(self) -> dict[str, Any]:
        return {name: variable.get_value() for name, variable in self.items()}

    def restore(self, values: dict[str, Any]) -> list[PendingObject]:
        """Set the variables that `values` names. Return the objects that may still run their lazy initialization."""
        results = [self[name].set_value(values[name]) for name in values.keys() & self.keys()]
        return [pending for result in results if isinstance(result, list) for pending in result]

    @contextlib.contextmanager
    def preserve(self) -> Iterator[None]:
        """Undo every change to the variables at the end of a `with` block."""
        values = self.capture()
        try:
            yield
        finally:
            self.restore(values)

    def add_generator(self, name: str, generator: Any) -> None:
        """Add `generator` if it is one of ctensor, NumPy or Python. Ignore any other value."""
        if (variable := create_generator_variable(generator)) is not None:
            self[name] = variable

    def add_attributes(self, name: str, root: Any, child_names: tuple[str, ...]) -> None:
        """Add the generators and epoch counters of `root`, of the objects that it wraps, and of their callables.

        Generators may be in attributes, or in the class or the module. An object with a `state_dict` manages its own.
        """
        owners = dict(iterate_wrapped_objects(name, root, child_names))
        for path, owner in list(owners.items()):
            for attribute, value in _get_attributes(owner).items():
                if attribute in _EPOCH_ATTRIBUTES and issubclass(type(value), int):
                    self[f"{path}.{attribute}"] = Variable(
                        functools.partial(getattr, owner, attribute),
                        functools.partial(_update_attribute, owner, attribute),
                    )
                elif callable(value) and attribute not in child_names:
                    owners.update(iterate_wrapped_objects(f"{path}.{attribute}", value, child_names))
        owners = {path: owner for path, owner in owners.items() if _has_own_attributes(owner)}
        namespaces = {path: vars(owner) for path, owner in owners.items()}
        attribute_generators = AttributeGenerators(namespaces)
        self[f"{name}.generators"] = Variable(attribute_generators.capture, attribute_generators.restore)
        for key, generator in find_generators(_get_shared_namespaces(owners)).items():
            if not isinstance(generator, Generator) or generator.device.type == "cpu":
                self.add_generator(f"global {key}", generator)


def _get_shared_namespaces(owners: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the attributes of the classes of `owners`, and the globals of their modules, apart from ctensor's."""
    namespaces: dict[str, dict[str, Any]] = {}
    classes = {cls for owner_class in set(map(type, owners.values())) for cls in owner_class.__mro__[:-1]}
    definitions: list[Any] = [*classes, *(owner for owner in owners.values() if type(owner) is types.FunctionType)]
    for definition in definitions:
        module_name = definition.__module__
        if type(module_name) is str and module_name.partition(".")[0] not in _LIBRARY_MODULES:
            module_globals = getattr(sys.modules.get(module_name), "__dict__", {})
            namespaces[module_name.replace("__mp_main__", "__main__")] = module_globals
            namespaces[f"{definition.__qualname__}."] = dict(vars(definition))
    return namespaces


def find_generators(namespaces: dict[str, dict[str, Any]]) -> dict[tuple[Any, ...], Any]:
    classes: tuple[type, ...] = (Generator, random.Random)
    if "numpy.random" in sys.modules:  # NumPy imports that module on first use
        classes += (np.random.RandomState, np.random.Generator)
    return find_instances(namespaces, classes, MAX_SEARCHED_LENGTH)


def create_generator_variable(generator: Any) -> Variable | None:
    """Return access to the state of a generator of ctensor, NumPy or Python, or None for any other value."""
    cls = type(generator)  # isinstance would evaluate a lazy or dead proxy
    if issubclass(cls, Generator):
        return Variable(
            functools.partial(get_generator_state, generator), functools.partial(set_generator_state, generator)
        )
    if issubclass(cls, random.Random):
        try:
            generator.getstate()
        except NotImplementedError:  # it has no state, like SystemRandom
            return None
        return Variable(generator.getstate, generator.setstate)
    if "numpy.random" not in sys.modules:
        return None
    if issubclass(cls, np.random.RandomState):
        return Variable(
            lambda: encode_value(generator.get_state(legacy=False)),
            lambda state: generator.set_state(decode_value(state)),
        )
    if issubclass(cls, np.random.Generator):
        return Variable(
            lambda: encode_value(generator.bit_generator.state),
            lambda state: setattr(generator.bit_generator, "state", decode_value(state)),
        )
    return None


class AttributeGenerators:
    """The generators in `namespaces`, which are objects' `__dict__`s by path. A generator may be created on first use.

    A state also has the placeholder of each attribute, so that restoring it can remove a generator that is newer.
    """

    def __init__(self, namespaces: dict[str, dict[str, Any]]) -> None:
        self._namespaces = namespaces

    def _find_variables(self) -> dict[tuple[Any, ...], tuple[str, Variable]]:
        return {
            key: (type(generator).__name__, variable)
            for key, generator in find_generators(self._namespaces).items()
            if (variable := create_generator_variable(generator))
        }

    def capture(self) -> dict[str, Any]:
        generators = {key: (name, variable.get_value()) for key, (name, variable) in self._find_variables().items()}
        placeholders = {path: create_placeholders(namespace) for path, namespace in self._namespaces.items()}
        return {"generators": generators, "placeholders": placeholders}

    def restore(self, state: dict[str, Any]) -> list[PendingObject]:
        """Restore the result of `capture`. Return the objects that may still run their lazy initialization."""
        variables = self._find_variables()
        for key in variables.keys() - state["generators"].keys():
            if key[0] in state["placeholders"]:
                self._remove_generator(state["placeholders"][key[0]], *key)
        for key, (class_name, generator_state) in state["generators"].items():
            if key in variables:
                variables[key][1].set_value(generator_state)
            elif key[0] in self._namespaces:
                self._insert_generator(_create_generator(class_name, generator_state), *key)
        new_generator_paths = {key[0] for key in state["generators"].keys() - variables.keys()}
        return [
            PendingObject(path, self._namespaces, placeholders, path in new_generator_paths)
            for path, placeholders in state["placeholders"].items()
            if (namespace := self._namespaces.get(path)) is not None
            and (path in new_generator_paths or not placeholders.items() <= create_placeholders(namespace).items())
        ]

    def _remove_generator(self, placeholders: dict[str, Any], path: str, name: str, *item_key: Any) -> None:
        namespace = self._namespaces[path]
        if name not in placeholders:
            namespace.pop(name, None)
        elif restore_attribute(namespace, name, placeholders[name]):
            return
        elif item_key and isinstance(namespace[name], dict):
            del namespace[name][item_key[0]]
        elif item_key and type(namespace[name]) is list:
            namespace[name][item_key[0]] = None
        else:
            _raise_lazy_generator_error(path, name)

    def _insert_generator(self, generator: Any, path: str, name: str, *item_key: Any) -> None:
        container: Any = self._namespaces[path].get(name) if item_key else self._namespaces[path]
        key = item_key[0] if item_key else name
        has_index = type(container) is list and key in range(len(container))
        if generator is None or not (isinstance(container, dict) or has_index):
            _raise_lazy_generator_error(path, name)
        container[key] = generator


def _create_generator(class_name: str, state: Any) -> Any:
    """Return a new generator with `state`, or None if its class is not one of ctensor, NumPy or Python."""
    generator: Any = None
    if class_name == "Random":
        generator = random.Random()
    elif class_name == "Generator" and isinstance(state, bytes):
        generator = Generator()
    elif class_name in ("Generator", "RandomState") and state["bit_generator"] in np.random.__all__:
        generator = getattr(np.random, class_name)(getattr(np.random, state["bit_generator"])())
    if (variable := create_generator_variable(generator)) is not None:
        variable.set_value(state)
    return generator


def _raise_lazy_generator_error(path: str, name: str) -> NoReturn:
    raise RuntimeError(
        f"DataLoader: cannot resume, because the generator in {path}.{name} is created on first use; "
        "create it in __init__ or worker_init_fn"
    )


def _update_attribute(owner: Any, name: str, value: int) -> None:
    if getattr(owner, name) != value:  # a frozen dataclass rejects even an assignment of the same value
        setattr(owner, name, value)


def _has_own_attributes(owner: Any) -> bool:
    """Return whether `owner` is an instance with a `__dict__` and without a `state_dict`."""
    return bool(type(owner).__dictoffset__) and not (issubclass(type(owner), type) or is_stateful(owner))


def _get_attributes(owner: Any) -> dict[str, Any]:
    """Return the attributes of `owner`, and its class's initial epoch counter. Return none if it has a `state_dict`."""
    if not _has_own_attributes(owner):
        return {}
    epochs = {name: value for name in _EPOCH_ATTRIBUTES if type(value := getattr(type(owner), name, None)) is int}
    return {**epochs, **vars(owner)}


def _may_hold_samples(owner: Any, container: Any) -> bool:
    """Return whether `container`, an attribute of `owner`, is long and not known to hold datasets."""
    if len(container) <= MAX_SEARCHED_LENGTH or isinstance(owner, ConcatDataset | ChainDataset):
        return False
    return not issubclass(type(next(iter(container.values() if isinstance(container, dict) else container))), Dataset)


def iterate_wrapped_objects(
    path: str, root: Any, child_names: tuple[str, ...], ancestor_ids: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield `root` and, recursively, the objects in its attributes `child_names`, each with its path.

    It does not descend into an object that has a `state_dict`.
    """
    if id(root) in ancestor_ids:
        return
    yield path, root
    attributes = _get_attributes(root)
    for name in filter(attributes.__contains__, child_names):
        child, children = attributes[name], {}
        if not issubclass(type(child), list | tuple | dict):
            children = {name: child}
        elif name.endswith("s") and not _may_hold_samples(root, child):  # `dataset` or `sampler` always holds samples
            items = child.items() if isinstance(child, dict) else enumerate(child)
            children = {f"{name}[{key}]": item for key, item in items}
        for child_name, item in children.items():
            item_path = f"{path}.{child_name}"
            yield from iterate_wrapped_objects(item_path, item, child_names, (*ancestor_ids, id(root)))


@functools.cache
def get_global_variables() -> Variables:
    """Return the generators that user code draws from by default."""
    ctensor_cache = StateCache(functools.partial(get_generator_state, default_generator))
    python_generator = random.getstate.__self__  # type: ignore[attr-defined]
    numpy_cache = StateCache(lambda: encode_value(np.random.get_state(legacy=False)))
    return Variables(
        ctensor=Variable(
            functools.partial(ctensor_cache.get_ctensor_state, default_generator),
            functools.partial(set_generator_state, default_generator),
        ),
        random=Variable(
            functools.partial(StateCache(random.getstate).get_python_state, python_generator), random.setstate
        ),
        numpy=Variable(numpy_cache.get_numpy_state, lambda state: np.random.set_state(decode_value(state))),
    )
