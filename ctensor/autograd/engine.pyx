"""The backward pass.

Nodes run from the newest to the oldest, which is a topological order and needs no recursion. A gradient is updated in
place, or assigned to a leaf without a copy, only when nothing else refers to its memory. A leaf accumulates right
after the last node that can contribute to it, so a pass holds only the gradients that are still incomplete.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport INT64_MAX, uint64_t
from libcpp.algorithm cimport find, lower_bound
from libcpp.pair cimport pair
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from ctensor cimport _core
from ctensor._core cimport Storage, Tensor, is_sparse
from ctensor._runtime.autograd_graph cimport (
    Edge, Formula, Hooks, Node, exchange_grad_mode, get_gradient_edge, get_or_create_output_hooks,
)
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, ensure_dtype
from ctensor._runtime.temporaries cimport is_exclusive
from ctensor._shape cimport Index
from ctensor._thread_state cimport (
    MODE_AUTOCAST_CPU, MODE_AUTOCAST_CUDA, MODE_FUSION, MODE_PROFILER, exchange_mode, get_modes, thread_objects,
)
from ctensor._typing cimport Tensors
from ctensor.autograd.accumulate_grad cimport add_to_grad, steal_or_clone_grad
from ctensor.autograd.arguments cimport make_root_grads, parse_grad_tensors
from ctensor.autograd.formula_call cimport call_formula, release_saved_tensors, unpack_saved_values
from ctensor.autograd.input_buffer cimport InputBuffer, create_input_buffer

from typing import Any

from ctensor.autograd.hooks import call_node_hooks

ctypedef pair[Index, size_t] QueueEntry  # a sequence number and an object's address

cdef enum:
    NODE_HOOKS_KEY = -1  # the entry of `Node.output_hooks` that holds the hooks of the node itself

cdef object anomaly_detector = None
cdef vector[PyObject*] running_tasks  # of all threads, oldest first; a thread-local attribute would slow small passes


cdef inline object get_id(object value):
    """Return a key for the identity of `value`. It is cheaper than `id`, and its low bits vary, as a dict needs."""
    return <size_t><PyObject*>value >> 3


cdef inline object get_edge_key(object target, int output_index):
    return get_id(target) if output_index == 0 else (get_id(target), output_index)


cdef inline Formula get_formula(Node node, Edge edge):
    return node.derivative.backward if node.derivative.formulas is None else node.derivative.formulas[edge.input_index]


cdef inline int check_for_anomaly(Node node, Edge edge, Tensor grad) except -1:
    if anomaly_detector is not None:
        index = edge.input_index
        argument_index = index if node.derivative.has_variadic_inputs else node.derivative.input_indices[index]
        anomaly_detector.check_grad(node.name(), node.forward_stack, argument_index, grad)
    return 0


cdef inline object begin_profiler_event(str name):
    return thread_objects.profiler.begin_backward(name) if get_modes(MODE_PROFILER) else None


cdef Tensor compute_conjugate(Tensor grad):
    """Return the conjugate in memory that later formulas may overwrite, which that of a conjugate view is not."""
    return grad._conj() if grad.dtype.is_complex and not is_sparse(grad) else grad.conj()


def get_node_hooks(node: Node) -> dict:
    """Return the dict of hooks that are called as `hook(grad_inputs, grad_outputs)` after `node` has run.

    A result other than None replaces `grad_inputs`.
    """
    return get_or_create_output_hooks(node, NODE_HOOKS_KEY).grad_hooks


@cython.final
cdef class GraphTask:
    """One backward pass."""

    cdef vector[Index] node_keys  # the negated sequence number of each node that may run, in execution order
    cdef list node_buffers  # for each of those nodes, from its first gradient until it has run; else None
    cdef dict result_buffers  # by `get_edge_key` of a leaf or a requested output
    cdef priority_queue[QueueEntry] unvisited_nodes  # by sequence number
    # For each edge to a leaf, in execution order: its node's sequence number, and its entry in `result_buffers`.
    cdef vector[QueueEntry] leaf_edges
    cdef size_t reached_edge_count
    cdef set requested_ids  # ids of the targets whose gradients were requested; None for every leaf
    cdef set required_ids  # ids of those and of the nodes that lead to them
    cdef set external_storages  # ids of the storages of the gradients that user code supplied, or None
    cdef list final_callbacks  # or None
    cdef object fusion_token  # None until a node of a compiled function has run
    cdef bint was_fused  # whether the pass started inside a compiled function
    cdef bint retain_graph, create_graph, accumulates_grad
    cdef unsigned long thread_id

    def __cinit__(self):
        self.result_buffers = {}
        self.node_keys.reserve(32)
        self.leaf_edges.reserve(32)

    cdef inline int visit_edge_target(self, object target, Index consumer_sequence, Index min_sequence) except -1:
        cdef InputBuffer buffer
        if type(target) is Node:
            if (<Node>target).sequence_number >= min_sequence:
                self.unvisited_nodes.push(QueueEntry((<Node>target).sequence_number, <size_t><PyObject*>target))
            return 0
        key = get_id(target)
        if self.requested_ids is None or key in self.requested_ids:
            if (buffer := self.result_buffers.get(key)) is None:
                buffer = self.result_buffers[key] = create_input_buffer(target, 0)
            buffer.pending_edge_count += 1
            self.leaf_edges.push_back(QueueEntry(consumer_sequence, <size_t><PyObject*>buffer))
        return 0

    cdef int compute_dependencies(self, list roots, list inputs) except -1:
        """Find the edges to each leaf and, unless `inputs` is None, the nodes that lead to `inputs`."""
        cdef Index min_sequence = 0
        cdef Node node = None
        cdef list nodes = None
        if inputs is not None:
            # Edges lead only to older nodes, so a node that is older than every input cannot lead to one.
            self.requested_ids, nodes, min_sequence = set(), [], INT64_MAX
            for tensor in inputs:
                target = get_gradient_edge(tensor)
                self.requested_ids.add(get_id(target))
                min_sequence = min(min_sequence, (<Node>target).sequence_number if type(target) is Node else 0)
        for root in roots:
            self.visit_edge_target((<Edge>root).target, INT64_MAX, min_sequence)
        while not self.unvisited_nodes.empty():
            # A node is queued once per edge to it. The duplicates are adjacent, so no visited set is needed.
            is_duplicate = self.unvisited_nodes.top().second == <size_t><PyObject*>node
            node = <Node><PyObject*>self.unvisited_nodes.top().second
            self.unvisited_nodes.pop()
            if not is_duplicate:
                self.node_keys.push_back(-node.sequence_number)
                for edge in node.edges:
                    self.visit_edge_target((<Edge>edge).target, node.sequence_number, min_sequence)
                if nodes is not None:
                    nodes.append(node)
        self.node_buffers = [None] * <Py_ssize_t>self.node_keys.size()
        if nodes is not None:
            self.required_ids = set(self.requested_ids)
            for node in reversed(nodes):
                for edge in node.edges:
                    if get_id((<Edge>edge).target) in self.required_ids:
                        self.required_ids.add(get_id(node))
                        break
        return 0

    cdef inline bint is_required(self, object target) except -1:
        return self.required_ids is None or get_id(target) in self.required_ids

    cdef InputBuffer get_input_buffer(self, object target, int output_index):
        cdef InputBuffer buffer
        if type(target) is not Node:
            return self.result_buffers[get_id(target)]
        cdef Py_ssize_t index = lower_bound(
            self.node_keys.begin(), self.node_keys.end(), -(<Node>target).sequence_number
        ) - self.node_keys.begin()
        if (buffer := self.node_buffers[index]) is None:
            buffer = self.node_buffers[index] = create_input_buffer(target, 0)
        return buffer if output_index == 0 else buffer.other_outputs[output_index - 1]

    cdef int run_formula(self, Node node, Edge edge, InputBuffer incoming, InputBuffer buffer, list saved_values,
                         bint is_last) except -1:
        """Compute the gradient of one input, and add it to `buffer`. The last formula consumes `incoming`."""
        cdef Formula formula = get_formula(node, edge)
        cdef Tensor grad = incoming.grad, accumulator = None
        cdef uint64_t overwritable_mask = 0 if self.create_graph else formula.last_use_mask
        cdef int i
        if is_last:
            incoming.grad = None
        cdef bint can_overwrite = is_last and is_exclusive(<PyObject*>grad)
        if formula.takes_accumulator:
            accumulator = buffer.get_grad_accumulator()
            if accumulator.dtype is not buffer.dtype:
                grad = ensure_dtype(grad, accumulator.dtype)
            call_formula(formula, grad, False, saved_values, 0, accumulator)
            return check_for_anomaly(node, edge, accumulator)
        if formula.mutates_grad and not can_overwrite:
            grad = clone_to_dtype(grad, grad.dtype)
        if node.derivative.holomorphic and formula.saved_mask and incoming.dtype.is_complex:
            grad = compute_conjugate(call_formula(formula, compute_conjugate(grad), False, saved_values, 0, None))
        else:
            can_overwrite &= not self.create_graph
            grad = call_formula(formula, grad, can_overwrite, saved_values, overwritable_mask, None)
        for i in range(node.derivative.saved_count):
            if formula.last_use_mask >> i & 1:
                saved_values[i] = None
        check_for_anomaly(node, edge, grad)
        grad = buffer.reduce_grad_to_input(grad)
        return buffer.accumulate(grad, self.create_graph)

    cdef list call_backward(self, Node node, InputBuffer incoming, list saved_values):
        """Call the `backward` of `node`, which consumes `incoming`, and return a gradient or None for each input."""
        cdef Edge edge
        cdef list needs_input_grad = [False] * node.input_count
        for edge in node.edges:
            needs_input_grad[edge.input_index] = self.is_required(edge.target)
        cdef bint can_overwrite = False
        if node.derivative.has_multiple_outputs:
            grad = tuple([(<InputBuffer>buffer).take_grad() for buffer in incoming.get_output_buffers()])
        else:
            grad = incoming.take_grad()
            can_overwrite = not self.create_graph and is_exclusive(<PyObject*>grad)
        cdef uint64_t overwritable_mask = 0 if self.create_graph else node.derivative.backward.saved_mask
        grads = call_formula(
            node.derivative.backward, grad, can_overwrite, saved_values, overwritable_mask, tuple(needs_input_grad)
        )
        if not isinstance(grads, (tuple, list)) or len(grads) != node.input_count:
            raise RuntimeError(f"{node.name()} must return a tuple of {node.input_count} gradients, but got {grads!r}")
        return list(grads)

    cdef list compute_hooked_grads(self, Node node, InputBuffer incoming, list saved_values):
        """Return a gradient or None for each input of `node`, after the node's hooks have seen or replaced them."""
        cdef Edge edge
        cdef InputBuffer buffer
        grad_outputs = tuple([buffer.grad for buffer in incoming.get_output_buffers()])
        cdef list grads = [None] * node.input_count
        raw_grads = None if node.derivative.backward is None else self.call_backward(node, incoming, saved_values)
        for edge in node.edges:
            if self.is_required(edge.target):
                buffer = create_input_buffer(edge.target, edge.output_index)
                if raw_grads is None:
                    self.run_formula(node, edge, incoming, buffer, saved_values, False)
                    buffer.round_to_dtype()
                    grads[edge.input_index] = buffer.grad
                elif raw_grads[edge.input_index] is not None:
                    grads[edge.input_index] = buffer.reduce_grad_to_input(raw_grads[edge.input_index])
        grads = call_node_hooks(get_node_hooks(node), tuple(grads), grad_outputs)
        for grad in grads:
            if grad is not None:
                self.mark_external(grad)
        return grads

    cdef int accumulate_input_grads(self, Node node, list grads) except -1:
        cdef Edge edge
        cdef InputBuffer buffer
        cdef Tensor grad
        cdef bint is_custom_function = node.derivative.has_variadic_inputs and node.derivative.has_multiple_outputs
        for edge in node.edges:
            grad = grads[edge.input_index]
            grads[edge.input_index] = None
            if grad is not None and self.is_required(edge.target):
                check_for_anomaly(node, edge, grad)
                if is_custom_function and not is_exclusive(<PyObject*>grad):
                    self.mark_external(grad)
                buffer = self.get_input_buffer(edge.target, edge.output_index)
                grad = buffer.reduce_grad_to_input(grad)
                buffer.accumulate(grad, self.create_graph)
        return 0

    cdef int finish_output(self, Node node, int output_index, InputBuffer buffer) except -1:
        """Run the hooks of an output whose gradient is complete, and keep the gradient if it was requested."""
        cdef Hooks hooks
        cdef Tensor tensor
        cdef InputBuffer result
        if buffer.grad is None:
            return 0
        buffer.round_to_dtype()
        if node.output_hooks is not None and (hooks := node.output_hooks.get(output_index)) is not None:
            buffer.call_hooks(hooks)
            if not is_exclusive(<PyObject*>buffer.grad):
                self.mark_external(buffer.grad)
            if hooks.retains_grad_ref is not None and (tensor := hooks.retains_grad_ref()) is not None:
                _shared_grad = buffer.grad  # the node still needs the gradient, so `tensor` must get a copy
                self.accumulate_grad(buffer, tensor)
        if self.requested_ids is not None and not self.accumulates_grad and get_id(node) in self.requested_ids:
            result = self.result_buffers[get_edge_key(node, output_index)] = InputBuffer.__new__(InputBuffer)
            result.grad = buffer.grad
        return 0

    cdef int run_node(self, InputBuffer buffer) except -1:
        cdef Node node = <Node>buffer.target
        cdef Edge edge, last_edge = None
        cdef list saved_values = None
        cdef uint64_t saved_mask = 0
        cdef int i
        self.finish_output(node, 0, buffer)
        for i in range(1, node.output_count):
            self.finish_output(node, i, buffer.other_outputs[i - 1])
        for edge in node.edges:
            if self.is_required(edge.target):
                last_edge = edge
                saved_mask |= get_formula(node, edge).saved_mask
        if last_edge is None:
            return 0
        if node.saved_values is not None:
            saved_values = unpack_saved_values(node, saved_mask, self.create_graph)
            if not self.retain_graph:  # before the call, which may then overwrite them
                release_saved_tensors(node, 0, len(saved_values))
        if node.output_hooks is not None and NODE_HOOKS_KEY in node.output_hooks:
            grads = self.compute_hooked_grads(node, buffer, saved_values)
        elif node.derivative.backward is None:
            for edge in node.edges:
                if self.is_required(edge.target):
                    input_buffer = self.get_input_buffer(edge.target, edge.output_index)
                    self.run_formula(node, edge, buffer, input_buffer, saved_values, edge is last_edge)
            return 0
        else:
            grads = self.call_backward(node, buffer, saved_values)
        if saved_values is not None and not self.retain_graph:
            release_saved_tensors(node, len(saved_values), len(node.saved_values))
        saved_values = None
        return self.accumulate_input_grads(node, grads)

    cdef int run_instrumented_node(self, InputBuffer buffer) except -1:
        cdef Node node = <Node>buffer.target
        event = begin_profiler_event(node.derivative.node_name)
        try:
            if anomaly_detector is None:
                self.run_node(buffer)
            else:
                anomaly_detector.run_node(node.name(), node.forward_stack, lambda: self.run_node(buffer))
        finally:
            if event is not None:
                event.end()
        return 0

    cdef int finish_leaf(self, InputBuffer buffer) except -1:
        cdef Tensor leaf = buffer.target
        buffer.round_to_dtype()
        if leaf.hooks is not None:
            buffer.call_hooks(leaf.hooks)
        if self.accumulates_grad:
            is_changed = self.accumulate_grad(buffer, leaf)
            buffer.grad = None
            if is_changed and leaf.hooks is not None:
                for hook in list((<Hooks>leaf.hooks).post_accumulate_hooks.values()):
                    hook(leaf)
        return 0

    cdef inline int finish_leaves(self, Index next_sequence) except -1:
        """Finish each leaf that no node with a sequence number up to `next_sequence` has an edge to."""
        cdef InputBuffer buffer
        while (
            self.reached_edge_count < self.leaf_edges.size()
            and self.leaf_edges[self.reached_edge_count].first > next_sequence
        ):
            buffer = <InputBuffer><PyObject*>self.leaf_edges[self.reached_edge_count].second
            self.reached_edge_count += 1
            buffer.pending_edge_count -= 1
            if buffer.pending_edge_count == 0 and buffer.grad is not None:
                self.finish_leaf(buffer)
        return 0

    cdef int execute(self, list roots, list grads) except -1:
        cdef InputBuffer buffer
        cdef Edge root
        cdef Py_ssize_t i
        for i in range(len(roots)):
            root = <Edge>roots[i]
            if self.is_required(root.target):
                buffer = self.get_input_buffer(root.target, root.output_index)
                buffer.accumulate(buffer.reduce_grad_to_input(grads[i]), self.create_graph)
        for i in range(len(self.node_buffers)):
            if (buffer := self.node_buffers[i]) is None:
                continue
            self.finish_leaves((<Node>buffer.target).sequence_number)
            if (<Node>buffer.target).is_fused or self.fusion_token is not None:
                self.set_fusion_mode((<Node>buffer.target).is_fused)
            if anomaly_detector is None and not get_modes(MODE_PROFILER):
                self.run_node(buffer)
            else:
                self.run_instrumented_node(buffer)
            self.node_buffers[i] = buffer = None
            PyErr_CheckSignals()
        return self.finish_leaves(0)

    cdef int set_fusion_mode(self, bint is_fused) except -1:
        if self.fusion_token is None:
            self.was_fused = get_modes(MODE_FUSION) != 0
            self.fusion_token = 0 if self.was_fused else _core.fuser.begin_region()
        exchange_mode(MODE_FUSION, is_fused or self.was_fused)
        return 0

    cdef int mark_external(self, Tensor grad) except -1:
        if self.external_storages is None:
            self.external_storages = set()
        self.external_storages.add(get_id(grad.storage))
        return 0

    cdef int clone_pending_aliases(self, Storage storage) except -1:
        """Protect the pending gradients from a write to `storage`: user code may have supplied a `grad` as one."""
        if self.external_storages is not None and get_id(storage) in self.external_storages:
            self.external_storages.remove(get_id(storage))
            for buffer in [*self.node_buffers, *self.result_buffers.values()]:
                if buffer is not None:
                    (<InputBuffer>buffer).clone_if_stored_in(storage)
        return 0

    cdef bint accumulate_grad(self, InputBuffer buffer, Tensor tensor) except -1:
        """Add a complete gradient to `tensor.grad`. Return False if `tensor` no longer requires grad."""
        if not tensor.needs_grad:
            return False
        if tensor.gradient is not None:
            self.clone_pending_aliases(tensor.gradient.storage)
        event = begin_profiler_event("AccumulateGrad")
        try:
            add_to_grad(buffer, tensor, self.create_graph)
        finally:
            if event is not None:
                event.end()
        return True


cdef Edge create_root_edge(Tensor output):
    cdef Edge edge = Edge.__new__(Edge)
    edge.target, edge.output_index = get_gradient_edge(output), output.output_index
    return edge


cdef void set_autocast_modes(unsigned int modes) noexcept:
    exchange_mode(MODE_AUTOCAST_CPU, modes & MODE_AUTOCAST_CPU)
    exchange_mode(MODE_AUTOCAST_CUDA, modes & MODE_AUTOCAST_CUDA)


cdef GraphTask run_backward(object outputs, object grads, list inputs, object retain_graph, bint create_graph,
                            bint accumulates_grad):
    """Run a backward pass, which adds to the leaves' `grad` if `accumulates_grad`. The caller sets the grad mode."""
    cdef GraphTask task = GraphTask.__new__(GraphTask)
    task.retain_graph = create_graph if retain_graph is None else retain_graph
    task.create_graph, task.accumulates_grad = create_graph, accumulates_grad
    cdef str function_name = "backward" if accumulates_grad else "grad"
    cdef list tensors = parse_grad_tensors(outputs, "outputs", function_name)
    cdef list root_grads = make_root_grads(tensors, grads, function_name)
    # `roots` keeps the graph alive if a hook detaches an output.
    cdef list roots = [create_root_edge(tensor) for tensor in tensors]
    if grads is not None:
        for root_grad in root_grads:
            task.mark_external(root_grad)
    task.compute_dependencies(roots, inputs)
    task.thread_id = PyThread_get_thread_ident()
    running_tasks.push_back(<PyObject*>task)
    # Each formula must compute in the dtypes that its operator used.
    cdef unsigned int autocast_modes = get_modes(MODE_AUTOCAST_CPU | MODE_AUTOCAST_CUDA)
    if autocast_modes:
        set_autocast_modes(0)
    try:
        task.execute(roots, root_grads)
    finally:
        if autocast_modes:
            set_autocast_modes(autocast_modes)
        running_tasks.erase(find(running_tasks.begin(), running_tasks.end(), <PyObject*>task))
        if task.fusion_token is not None:
            exchange_mode(MODE_FUSION, task.was_fused)
    if task.fusion_token is not None and not task.was_fused:
        _core.fuser.end_region(task.fusion_token)
    if task.final_callbacks is not None:
        for callback in task.final_callbacks:
            callback()
    return task


def queue_callback(callback: Any) -> None:
    """Call `callback()` when the outermost pass that this thread is running has succeeded."""
    for pointer in running_tasks:
        if (<GraphTask>pointer).thread_id == <unsigned long>PyThread_get_thread_ident():
            (<GraphTask>pointer).final_callbacks = [*((<GraphTask>pointer).final_callbacks or ()), callback]
            return
    raise RuntimeError("queue_callback must be called during a backward pass")


def is_accumulating_all_leaves() -> bool:
    """Return whether the innermost pass that this thread is running is a `backward` without `inputs`."""
    cdef Py_ssize_t i
    for i in reversed(range(<Py_ssize_t>running_tasks.size())):
        if (<GraphTask>running_tasks[i]).thread_id == <unsigned long>PyThread_get_thread_ident():
            return (<GraphTask>running_tasks[i]).requested_ids is None
    return False


def set_anomaly_detector(detector: Any) -> None:
    """Run each node through `detector.run_node` and each gradient through `detector.check_grad`, unless it is None."""
    global anomaly_detector
    anomaly_detector = detector


cdef int accumulate_gradients(object tensors, object grad_tensors, object retain_graph, bint create_graph,
                              object inputs) except -1:
    cdef list input_list = None if inputs is None else parse_grad_tensors(inputs, "inputs", "backward")
    if input_list is not None:
        for tensor in input_list:
            if type((<Tensor>tensor).grad_node) is Node:
                tensor.retain_grad()
    cdef bint previous_mode = exchange_grad_mode(create_graph)
    try:
        run_backward(tensors, grad_tensors, input_list, retain_graph, create_graph, True)
    finally:
        exchange_grad_mode(previous_mode)
    return 0


def backward(tensors: Tensor | Tensors, grad_tensors: Any = None, retain_graph: Any = None,
             create_graph: bool = False, *, inputs: Tensor | Tensors | None = None) -> None:
    """Accumulate the gradients of `tensors` into the `grad` of the leaves that they depend on.

    `grad_tensors` has the incoming gradient of each tensor; it is optional for a real tensor with one element.
    `retain_graph` keeps the saved tensors for another pass, and defaults to `create_graph`, which records the pass for
    higher-order derivatives. If `inputs` is given, only those tensors accumulate a gradient.
    """
    if isinstance(tensors, (list, tuple)) and not tensors and not grad_tensors:
        return
    accumulate_gradients(tensors, grad_tensors, retain_graph, create_graph, inputs)


def grad(outputs: Tensor | Tensors, inputs: Tensor | Tensors, grad_outputs: Any = None, retain_graph: Any = None,
         create_graph: bool = False, only_inputs: bool = True, allow_unused: Any = None, *,
         materialize_grads: bool = False) -> tuple[Any, ...]:
    """Return the gradients of `outputs` with respect to each of `inputs`, without changing the leaves' `grad`.

    `grad_outputs` has the incoming gradient of each output; it is optional for a real output with one element.
    `retain_graph` keeps the saved tensors for another pass, and defaults to `create_graph`, which records the pass for
    higher-order derivatives. An input that the outputs do not depend on raises an error, or gets None with
    `allow_unused`, or zeros with `materialize_grads`. `only_inputs` must be True.

    Example:
        >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
        >>> ctensor.autograd.grad((x**3).sum(), x)[0].tolist()
        [3.0, 12.0]
    """
    cdef list input_list = parse_grad_tensors(inputs, "inputs", "grad"), grads = []
    if materialize_grads and allow_unused is not None and not allow_unused:
        raise ValueError("allow_unused must be True or None with materialize_grads=True, but got False")
    if not only_inputs:
        raise RuntimeError("only_inputs must be True, but got False; use backward() to accumulate other gradients")
    cdef bint previous_mode = exchange_grad_mode(create_graph)
    try:
        task = run_backward(outputs, grad_outputs, input_list, retain_graph, create_graph, False)
        for i, tensor in enumerate(input_list):
            buffer = task.result_buffers.get(get_edge_key(get_gradient_edge(tensor), (<Tensor>tensor).output_index))
            if buffer is not None and (<InputBuffer>buffer).grad is not None:
                grads.append(steal_or_clone_grad(buffer, tensor, create_graph))
            elif materialize_grads:
                grads.append(tensor.new_zeros(tensor.shape, requires_grad=create_graph))
            elif allow_unused:
                grads.append(None)
            else:
                raise RuntimeError(f"input {i} was not used to compute the outputs; set allow_unused=True to get None")
    finally:
        exchange_grad_mode(previous_mode)
    return tuple(grads)
