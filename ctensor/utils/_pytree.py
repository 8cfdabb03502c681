"""Flatten nested containers into a list of leaves and a `TreeSpec`, and rebuild them."""

import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

Context: TypeAlias = Any
PyTree: TypeAlias = Any
LeafPredicate = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


class MappingKey(NamedTuple):
    key: Any


def _dict_flatten(mapping: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(mapping.values()), list(mapping)


def _dict_flatten_with_keys(mapping: dict[Any, Any]) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda node: (node, None), lambda values, _: tuple(values)),
    list: NodeDef(lambda node: (node, None), lambda values, _: values),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    namedtuple: NodeDef(lambda node: (node, type(node)), lambda values, cls: cls(*values)),
    deque: NodeDef(lambda node: (node, node.maxlen), deque),
    OrderedDict: NodeDef(_dict_flatten, lambda values, keys: OrderedDict(_dict_unflatten(values, keys))),
    defaultdict: NodeDef(
        lambda node: (node.values(), [node.default_factory, list(node)]),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **export_options: Any) -> None:
    """Treat instances of `cls` as containers. `export_options` concern only `torch.export`, and are not used."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as a pytree node")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


@dataclasses.dataclass(frozen=True)
class TreeSpec:
    """The structure of a tree. A leaf has the `type` None."""

    type: Any = None
    context: Context = None
    children_specs: tuple["TreeSpec", ...] = ()
    num_leaves: int = 1

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ValueError(f"leaves must have {self.num_leaves} items for this TreeSpec, but got {len(leaves)}")
        return self._build_tree(iter(leaves))

    def _build_tree(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [spec._build_tree(leaves) for spec in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)


_LEAF = TreeSpec()


def _collect_leaves(node: PyTree, leaves: list[Any], is_leaf: LeafPredicate) -> TreeSpec:
    node_type = namedtuple if isinstance(node, tuple) and hasattr(node, "_fields") else type(node)
    if node_type not in SUPPORTED_NODES or (is_leaf is not None and is_leaf(node)):
        leaves.append(node)
        return _LEAF
    start, (children, context) = len(leaves), SUPPORTED_NODES[node_type].flatten_fn(node)
    specs = tuple([_collect_leaves(child, leaves, is_leaf) for child in children])
    return TreeSpec(node_type, context, specs, len(leaves) - start)


def tree_flatten(tree: PyTree, is_leaf: LeafPredicate = None) -> tuple[list[Any], TreeSpec]:
    """Return the leaves of `tree`, depth first, and its structure."""
    leaves: list[Any] = []
    return leaves, _collect_leaves(tree, leaves, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """Return the tree that has the structure `treespec` and the given `leaves`."""
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: LeafPredicate = None) -> list[Any]:
    """Return the leaves of `tree`."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: LeafPredicate = None) -> TreeSpec:
    """Return the structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


def _iterate_subtrees(node: PyTree, spec: TreeSpec) -> Iterator[PyTree]:
    """Yield the parts of `node` at the leaves of `spec`. Dicts are matched by key, whatever their order."""
    if spec.type is None:
        yield node
        return
    children, node_spec = tree_flatten(node, lambda child: child is not node)
    if spec.type in (dict, OrderedDict) and isinstance(node, dict) and node.keys() == set(spec.context):
        children = [node[key] for key in spec.context]
    elif (node_spec.type, node_spec.context, len(children)) != (spec.type, spec.context, len(spec.children_specs)):
        raise ValueError(f"the trees must have the same structure, but got {spec} and {node_spec}")
    for child, child_spec in zip(children, spec.children_specs, strict=True):
        yield from _iterate_subtrees(child, child_spec)


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: LeafPredicate = None) -> PyTree:
    """Return `tree` with each leaf replaced by `func` of it, and of the corresponding parts of `rests`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *(list(_iterate_subtrees(rest, spec)) for rest in rests)))


def tree_map_only(selector: Any, func: Callable[[Any], Any], tree: PyTree, is_leaf: LeafPredicate = None) -> PyTree:
    """Apply `tree_map` to the leaves that match `selector`: a predicate, or a type as `isinstance` takes it."""
    is_predicate = callable(selector) and not isinstance(selector, type)
    is_selected = selector if is_predicate else lambda leaf: isinstance(leaf, selector)
    return tree_map(lambda leaf: func(leaf) if is_selected(leaf) else leaf, tree, is_leaf=is_leaf)
