"""Record the autograd graph: grad mode, nodes, saved tensors, and the history of views and in-place operations.

A view refers only to its base. An in-place operation on a view replaces the base's history and increments its
`history_version`. Any view with an older `history_version` then rebuilds its history from the two geometries.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.string cimport memcpy

from ctensor cimport _backend
from ctensor._core cimport get_version_counter, propagate_write, share_version
from ctensor._dtype cimport FLOATING
from ctensor._runtime.copy cimport clone_no_grad
from ctensor._runtime.memory_overlap cimport may_overlap
from ctensor._runtime.saved_tensor cimport SavedTensor, allocate_saved_tensor
from ctensor._shape cimport as_tuple
from ctensor._thread_state cimport MODE_FUSION, MODE_SAVED_TENSOR_HOOKS, exchange_mode

import gc
from typing import Any

from ctensor._runtime import view_gradients

cdef Index last_sequence_number = 0
cdef object capture_forward_stack = None  # a function while anomaly detection is on

cdef set frozen_values = set()  # a Derivative, and the index of a saved value that its `frozen` names
cdef dict PARAMETER_KINDS = {
    "grad_accumulator": PASS_GRAD_ACCUMULATOR, "out": PASS_OUT, "needs_input_grad": PASS_NEEDS_INPUT_GRAD,
    "can_overwrite_grad": PASS_CAN_OVERWRITE_GRAD,
}


cdef bint exchange_grad_mode(bint enabled) noexcept:
    """Set this thread's grad mode, and return the previous mode."""
    return not exchange_mode(MODE_NO_GRAD, not enabled)


def is_grad_enabled() -> bool:
    """Return whether operators in the current thread record gradients."""
    return get_grad_mode()


def swap_grad_mode(enabled: bool) -> bool:
    """Set this thread's grad mode, and return the previous mode."""
    return exchange_grad_mode(enabled)


def is_frozen(derivative: Any, saved_index: int) -> bool:
    """Return whether a saved value of `derivative` ignores assignments to `.data`."""
    return (derivative, saved_index) in frozen_values


def set_forward_stack_hook(hook: Any) -> None:
    """Store the result of `hook()` in each new node, or nothing if `hook` is None."""
    global capture_forward_stack
    capture_forward_stack = hook


@cython.final
cdef class Formula:
    """A function of a Derivative, and the source of each of its arguments."""


cdef Formula create_formula(object function, dict sources, list saved_names):
    """Parse the parameter names of `function`. Append to `saved_names` those that are new keys of `sources`."""
    cdef Formula formula = Formula.__new__(Formula)
    cdef ValueSource* parameter
    names = getattr(function, "parameter_names", None) or function.__code__.co_varnames[:function.__code__.co_argcount]
    if len(names) > MAX_FORMULA_PARAMETERS:
        raise ValueError(f"a formula must have at most {MAX_FORMULA_PARAMETERS} parameters, but got {len(names)}")
    formula.function, formula.parameter_count = function, len(names)
    formula.takes_accumulator, formula.mutates_grad = names[0] == "grad_accumulator", names[0] == "mutable_grad"
    for i, name in enumerate(names):
        parameter = &formula.parameters[<int>i]
        if i == formula.takes_accumulator:
            parameter.kind = PASS_GRAD
        elif name in PARAMETER_KINDS and name not in sources:
            parameter.kind = PARAMETER_KINDS[name]
            formula.takes_out |= parameter.kind == PASS_OUT
        else:
            saved_name = name.removeprefix("can_overwrite_")
            if saved_name not in sources:
                raise ValueError(f"a formula's parameter must be one of {list(sources)}, but got {name!r}")
            if saved_name not in saved_names:
                saved_names.append(saved_name)
            parameter.kind = PASS_SAVED if name == saved_name else PASS_CAN_OVERWRITE_SAVED
            parameter.index = saved_names.index(saved_name)
            formula.saved_mask |= <uint64_t>1 << (parameter.index % MAX_FORMULA_PARAMETERS)
    return formula


@cython.final
cdef class Derivative:
    """The backward pass of an operator: a formula for each differentiable argument, or one `backward` for all of them.

    `arguments` and `outputs` name the operator's arguments and results. The first parameter of each function is the
    gradient of the result. The names of the others select the values that are saved for it: an argument,
    `<argument>_shape`, or an output. `can_overwrite_grad` and `can_overwrite_<saved tensor>` tell whether the function
    has the only reference to that tensor's memory, which is then dense and writable.

    Each keyword names an argument and gives its formula, whose values are saved only if that argument requires grad.
    - A formula that starts with `grad_accumulator, grad` adds to `grad_accumulator`, the argument's accumulated
      gradient, and returns nothing. The cost of a slice's gradient is then proportional to the slice.
    - A formula that starts with `mutable_grad` instead of `grad` may overwrite it. It must be the last formula.
    - A formula that ends with `out` receives the gradient in `out` if nothing else needs it, and otherwise None.
    - With `holomorphic`, the formulas are those for real numbers, and the engine conjugates around them.

    `backward` returns a tuple with a gradient or None for each argument that `inputs` names. Its parameter
    `needs_input_grad` receives a bool for each. `inputs="*name"` makes the items of that argument the inputs. With
    several `outputs`, or "*" for any number, it receives a tuple of gradients, with None for an unused output.

    A saved argument follows a later assignment to its `.data`, as in PyTorch, unless `frozen` names it. That is for an
    argument of which PyTorch saves a view or a function.
    """

    def __init__(self, name: str, arguments: str, holomorphic: bool = False, *, backward: Any = None,
                 inputs: str = "", outputs: str = "result", frozen: str = "", **formulas: object):
        cdef Formula formula
        cdef uint64_t later_mask = 0
        cdef list names = arguments.split(), saved_names = []
        name = "div" if name == "true_divide" else name  # PyTorch's name for the node
        self.node_name = name if name.endswith("Backward") else f"{name.title().replace('_', '')}Backward0"
        self.holomorphic, self.has_variadic_inputs = holomorphic, inputs.startswith("*")
        self.has_multiple_outputs = outputs == "*" or " " in outputs
        if backward is None and (inputs or self.has_multiple_outputs) or backward is not None and formulas:
            raise ValueError(f"{name} must have either formulas and one output, or backward and inputs")
        sources = {f"{key}_shape": (SAVE_SHAPE, i) for i, key in enumerate(names)}
        sources |= {key: (SAVE_ARGUMENT, i) for i, key in enumerate(names)}
        sources |= {key: (SAVE_OUTPUT, i) for i, key in enumerate(outputs.split())}
        self.input_indices = tuple([names.index(key) for key in formulas or inputs.lstrip("*").split()])
        if backward is not None:
            self.backward = create_formula(backward, sources, saved_names)
        else:
            self.formulas = tuple([create_formula(function, sources, saved_names) for function in formulas.values()])
            for formula in reversed(self.formulas):
                formula.last_use_mask = formula.saved_mask & ~later_mask
                later_mask |= formula.saved_mask
        if len(saved_names) > MAX_FORMULA_PARAMETERS:
            raise ValueError(f"{name} must save at most {MAX_FORMULA_PARAMETERS} values, but got {len(saved_names)}")
        for key in saved_names:
            self.saved_sources[self.saved_count].kind, self.saved_sources[self.saved_count].index = sources[key]
            if key in frozen.split():
                frozen_values.add((self, self.saved_count))
            self.saved_count += 1

    def record(self, result: Any, *arguments: object) -> Any:
        """Make `result`, a new tensor or a tuple of them computed from `arguments`, part of the graph."""
        if not get_grad_mode():
            return result
        if self.has_multiple_outputs:
            return set_histories(create_grad_node(self, arguments), result)
        if not isinstance(result, Tensor):
            raise TypeError(f"result must be a tensor, but got {type(result).__name__}")
        return set_history(create_grad_node(self, arguments), <Tensor>result)


@cython.final
@cython.freelist(256)
cdef class Edge:
    """The link from a node to the node or leaf that receives one operand's gradient."""


@cython.final
cdef class Hooks:
    """The user hooks and the `retain_grad` request of a node or a leaf."""

    def __cinit__(self):
        self.grad_hooks, self.post_accumulate_hooks = {}, {}


@cython.final
@cython.trashcan(True)
@cython.freelist(256)
cdef class Node:
    """One recorded operation: a tensor's `grad_fn`."""

    def __init__(self):
        raise TypeError("Node cannot be instantiated directly; operators create the nodes")

    def __dealloc__(self):
        cdef int i
        for i in range(self.output_count):
            Py_XDECREF(self.outputs[i].backend)
            if self.outputs[i].sizes != self.outputs[i].inline_sizes:
                PyMem_Free(self.outputs[i].sizes)
        if self.outputs != &self.inline_output:
            PyMem_Free(self.outputs)

    def name(self) -> str:
        """Return the node's name, such as `MulBackward0`."""
        if self.derivative is None:
            raise TypeError("a Node must be created by an operator, but got an uninitialized one")
        return self.derivative.node_name

    @property
    def next_functions(self) -> tuple:
        """Return a `(node, output_index)` pair for each input that requires grad. A leaf's is an AccumulateGrad."""
        cdef Edge edge
        return tuple([
            (edge.target if type(edge.target) is Node else AccumulateGrad(edge.target), edge.output_index)
            for edge in self.edges
        ])

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class AccumulateGrad:
    """The representation of a leaf in `next_functions`."""

    next_functions = ()

    def __init__(self, variable: Tensor):
        self.variable = variable

    def name(self) -> str:
        return "AccumulateGrad"


cdef Node allocate_node(Derivative derivative):
    cdef Node node = Node.__new__(Node)
    node.derivative, node.edges, node.outputs, node.output_count = derivative, [], &node.inline_output, 1
    if capture_forward_stack is not None:
        node.forward_stack = capture_forward_stack()
    return node


cdef inline void assign_sequence_number(Node node) noexcept:
    global last_sequence_number
    last_sequence_number += 1
    node.sequence_number, node.is_fused = last_sequence_number, get_modes(MODE_FUSION) != 0


cdef SavedTensor save_argument(Tensor tensor, Tensor overwritten):
    """Save `tensor`, or a copy of it if it overlaps `overwritten`."""
    cdef SavedTensor saved = allocate_saved_tensor(-1)
    cdef Tensor copy
    cdef bint requires_grad = needs_grad(tensor)
    if overwritten is not None and (
        may_overlap(tensor, overwritten) or are_conjugate_storages(tensor.storage, overwritten.storage)
        or get_modes(MODE_SAVED_TENSOR_HOOKS) and tensor.storage is overwritten.storage  # a hook may check the version
    ):
        copy = clone_no_grad(tensor, tensor.dtype)
        if requires_grad:
            copy.needs_grad, copy.grad_node, copy.output_index = True, get_gradient_edge(tensor), tensor.output_index
        tensor = copy
    # Hooks do not see a constant 0-d CPU tensor, which is how operators wrap a Python scalar.
    saved.save(tensor, requires_grad or tensor.ndim or tensor.storage.backend is not _backend.cpu_backend)
    return saved


cdef list save_values(Derivative derivative, uint64_t saved_mask, tuple arguments, Tensor overwritten):
    cdef list saved_values = [None] * derivative.saved_count
    cdef ValueSource source
    cdef int i
    for i in range(derivative.saved_count):
        if not saved_mask >> i & 1:
            continue
        source = derivative.saved_sources[i]
        if source.kind == SAVE_OUTPUT:
            saved_values[i] = allocate_saved_tensor(source.index)  # `set_output_history` fills it
        elif not isinstance(value := arguments[source.index], Tensor):
            saved_values[i] = value
        elif source.kind == SAVE_SHAPE:
            saved_values[i] = as_tuple((<Tensor>value).ndim, (<Tensor>value).sizes)
        else:
            saved_values[i] = save_argument(<Tensor>value, overwritten)
    return saved_values


cdef Node create_grad_node(Derivative derivative, tuple arguments, Tensor overwritten=None):
    """Create a node and save the arguments that it needs. Return None if no input requires grad.

    An operator that writes to `overwritten` must call this before it does.
    """
    cdef Node node = None
    cdef Edge edge
    cdef Formula formula
    cdef uint64_t saved_mask = 0
    cdef tuple inputs = tuple(arguments[derivative.input_indices[0]]) if derivative.has_variadic_inputs else None
    cdef int i, input_count = len(derivative.input_indices if inputs is None else inputs)
    for i in range(input_count):
        input = arguments[<Py_ssize_t>derivative.input_indices[i]] if inputs is None else inputs[i]
        if isinstance(input, Tensor) and needs_grad(<Tensor>input):
            if node is None:
                node = allocate_node(derivative)
            edge = Edge.__new__(Edge)
            edge.target, edge.output_index = get_gradient_edge(<Tensor>input), (<Tensor>input).output_index
            edge.input_index = i
            node.edges.append(edge)
            formula = derivative.backward if derivative.formulas is None else <Formula>derivative.formulas[i]
            saved_mask |= formula.saved_mask
    if node is not None:
        node.input_count = input_count
        if saved_mask:
            node.saved_values = save_values(derivative, saved_mask, arguments, overwritten)
        assign_sequence_number(node)
    return node


cdef Hooks get_or_create_output_hooks(Node node, int output_index):
    if node.output_hooks is None:
        node.output_hooks = {}
    return node.output_hooks.setdefault(output_index, Hooks())


cdef int transfer_retains_grad(Tensor tensor, Node node, int output_index) except -1:
    """Move the `retain_grad` request to `node`, so that `grad` is the gradient of the tensor's latest values."""
    if type(tensor.grad_node) is Node:
        get_or_create_output_hooks(<Node>tensor.grad_node, tensor.output_index).retains_grad_ref = None
    get_or_create_output_hooks(node, output_index).retains_grad_ref = (<Hooks>tensor.hooks).retains_grad_ref
    return 0


cdef int set_output_count(Node node, int output_count) except -1:
    """Reserve the metadata of `output_count` outputs, before the first `set_output_history`."""
    cdef OutputMetadata* outputs
    if output_count > 1:
        outputs = <OutputMetadata*>PyMem_Calloc(output_count, sizeof(OutputMetadata))
        if outputs == NULL:
            raise MemoryError
        node.outputs, node.output_count = outputs, output_count
    return 0


cdef inline int set_output_metadata(OutputMetadata* output, Tensor result) except -1:
    output.sizes = output.inline_sizes
    if result.ndim > NODE_INLINE_DIMS:
        output.sizes = <Index*>PyMem_Malloc(result.ndim * sizeof(Index))
    if output.sizes == NULL:
        raise MemoryError
    memcpy(output.sizes, result.sizes, result.ndim * sizeof(Index))
    output.backend, output.dtype_id, output.ndim = <PyObject*>result.storage.backend, result.dtype.id, result.ndim
    Py_XINCREF(output.backend)
    return 0


cdef Tensor set_output_history(Node node, int output_index, Tensor result):
    """Make `result` an output of `node`, and save it if the node needs it."""
    cdef SavedTensor saved
    if node.saved_values is not None:
        for value in node.saved_values:
            if type(value) is SavedTensor:
                saved = <SavedTensor>value
                if saved.output_index == output_index:
                    saved.save(result, True)
                elif saved.alias is not None:  # an in-place operator may have written elsewhere in its storage
                    saved.version = get_version_counter(saved.alias)[0]
    if result.dtype.category >= FLOATING:
        set_output_metadata(&node.outputs[output_index], result)
        if result.hooks is not None:
            transfer_retains_grad(result, node, output_index)
        result.needs_grad, result.grad_node, result.output_index = True, node, output_index
    return result


cdef Tensor set_history(Node node, Tensor result):
    """Make `result` the only output of `node`, unless `node` is None or `result` is not differentiable."""
    return result if node is None or result.dtype.category < FLOATING else set_output_history(node, 0, result)


cdef tuple set_histories(Node node, tuple results):
    """Make `results` the outputs of `node`, unless it is None. Integer and bool outputs get no history."""
    cdef int i
    if node is not None:
        set_output_count(node, len(results))
        for i in range(len(results)):
            set_output_history(node, i, <Tensor?>results[i])
    return results


# Views

cdef Derivative AS_STRIDED = Derivative(
    "as_strided", "base base_geometry view_geometry", base=view_gradients.as_strided_backward
)
cdef Derivative COPY_SLICES = Derivative(
    "copy_slices", "base value base_geometry view_geometry",
    value=view_gradients.copy_slices_value_backward, base=view_gradients.copy_slices_base_backward,
)
cdef Derivative CONJ = Derivative("conj", "input", input=lambda grad: grad._conj())


cdef Tensor mark_view(Tensor view, Tensor origin):
    view.base = origin if origin.base is None else origin.base
    view.history_version = view.base.history_version
    share_version(view, origin)
    view.untracked_view = origin.untracked_view or (view.base.needs_grad and not get_grad_mode())
    return view


def find_aliases(tensor: Tensor) -> list[Tensor]:
    """Return the base of `tensor`, or `tensor` if it has none, and all views of that.

    A base has no list of its views, so this searches the garbage collector's generations, youngest first.
    """
    cdef Tensor base = tensor if tensor.base is None else tensor.base
    if base.storage.tensor_count == 1:
        return [base]
    aliases, user_ids = {id(base): base}, set()  # a collection may move a tensor into the next generation meanwhile
    for generation in range(3):
        for value in gc.get_objects(generation):
            if isinstance(value, Tensor):
                if (<Tensor>value).storage is base.storage:
                    user_ids.add(id(value))
                if (<Tensor>value).base is base:
                    aliases[id(value)] = value
        if len(user_ids) >= base.storage.tensor_count:
            return list(aliases.values())
    raise NotImplementedError("cannot find the views of a tensor that gc.freeze() has frozen; clone() it first")


cdef int set_as_strided_history(Tensor view, Tensor base) except -1:
    arguments = base, view_gradients.get_view_geometry(base), view_gradients.get_view_geometry(view)
    set_history(create_grad_node(AS_STRIDED, arguments), view)
    return 0


cdef int set_copy_slices_history(Tensor base, Tensor view) except -1:
    arguments = base, view, view_gradients.get_view_geometry(base), view_gradients.get_view_geometry(view)
    set_history(create_grad_node(COPY_SLICES, arguments), base)
    return 0


cdef Tensor set_conjugate_history(Tensor result, Tensor input):
    return set_history(create_grad_node(CONJ, (input,)), result)


cdef Storage get_source_storage(Storage storage):
    """Return the storage whose conjugate `storage` holds, or else `storage` itself."""
    return storage if storage.conjugates is None else storage.conjugates.get_source_storage(storage)


cdef inline bint are_conjugate_storages(Storage a, Storage b) except -1:
    return a.conjugates is not None and a is not b and get_source_storage(a) is get_source_storage(b)


cdef inline bint shares_base_storage(Tensor tensor) except -1:
    return tensor.base is not None and (
        tensor.storage is tensor.base.storage or are_conjugate_storages(tensor.storage, tensor.base.storage)
    )


cdef list find_conjugate_path(Tensor view):
    """Return a pair of regions for each ConjugateLink between the storage of `view` and that of its base.

    The first of a pair is nearer to `view`. Each is a new tensor whose history derives from the base's current one.
    """
    cdef list path = []
    cdef Tensor parent = view.base
    if view.storage is not parent.storage:
        if get_source_storage(view.storage) is not view.storage:
            path.append(view.storage.conjugates.make_regions())
        if get_source_storage(parent.storage) is not parent.storage:
            path.append(parent.storage.conjugates.make_regions()[::-1])
    for near_region, far_region in reversed(path):
        set_as_strided_history(far_region, parent)
        parent = set_conjugate_history(near_region, far_region)
    return path


cdef int rebase_view_history(Tensor view) except -1:
    if view.untracked_view and view.grad_node is not None and shares_base_storage(view):
        raise RuntimeError(
            "the base of a view that a custom Function returned has been modified in place; clone() the view first"
        )
    view.history_version = view.base.history_version
    if shares_base_storage(view) and not view.untracked_view:
        path = find_conjugate_path(view)
        set_as_strided_history(view, path[0][0] if path else view.base)
    return 0


cdef int record_view_write(Tensor view) except -1:
    """Make the history of the base of `view` include the new values of `view`."""
    cdef Tensor values = view
    for near_region, far_region in find_conjugate_path(view):
        set_copy_slices_history(near_region, values)
        values = set_conjugate_history(far_region, near_region)
    return set_copy_slices_history(view.base, values)


# In-place operations

cdef dict overwrite_derivatives = {}  # by operator name


cdef bint check_inplace(Tensor target, bint source_requires_grad) except -1:
    """Check that autograd allows an in-place operation on `target`, and return whether it must be recorded."""
    cdef bint is_view = shares_base_storage(target)
    cdef Tensor root = target.base if is_view else target
    if not (source_requires_grad or needs_grad(target) or root.needs_grad) or not get_grad_mode():
        return False
    if root.needs_grad and root.grad_node is None:
        raise RuntimeError(
            f"{'a view of ' if is_view else ''}a leaf tensor that requires grad is being used in an "
            "in-place operation; run the operation under no_grad()"
        )
    if is_view and target.untracked_view:
        raise RuntimeError(
            "a view that was created under no_grad or by a custom Function is being modified in place "
            "with grad mode enabled"
        )
    return target.dtype.category >= FLOATING


cdef int finish_inplace(Tensor target, Node node, int output_index=0) except -1:
    """Increment the version of `target`. `node`, unless None, becomes the history of the new values."""
    cdef Tensor root = target
    get_version_counter(target)[0] += 1
    if node is None:
        return propagate_write(target)
    set_output_history(node, output_index, target)
    if shares_base_storage(target):
        root = target.base
        target.history_version = root.history_version
        record_view_write(target)
    root.history_version += 1
    return propagate_write(target)


cdef Node create_overwrite_node(str operator_name, Tensor target, Tensor source=None):
    """Create the node for an in-place operation that ignores the old values, and copies `source` unless it is None."""
    if operator_name not in overwrite_derivatives:
        overwrite_derivatives[operator_name] = Derivative(
            operator_name, "target source",
            target=lambda grad: grad.new_zeros(()).expand(grad.shape), source=lambda grad: grad,
        )
    cdef Derivative derivative = overwrite_derivatives[operator_name]
    cdef Node node = create_grad_node(derivative, (None if shares_base_storage(target) else target, source))
    if node is None:
        node = allocate_node(derivative)
        assign_sequence_number(node)
    return node


cdef int set_requires_grad(Tensor tensor, bint requires_grad) except -1:
    if requires_grad == needs_grad(tensor):
        return 0
    if tensor.grad_node is not None:
        raise RuntimeError("requires_grad can be changed only on a leaf tensor, but got a non-leaf; use detach()")
    if requires_grad and tensor.dtype.category < FLOATING:
        raise RuntimeError(
            f"a tensor must have a floating-point or complex dtype to require grad, but got {tensor.dtype}"
        )
    tensor.needs_grad = requires_grad
    tensor.base, tensor.untracked_view = None, False  # a leaf is the root of its own views
    return 0
