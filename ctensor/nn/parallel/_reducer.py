"""Average gradients over the ranks, in buckets, while the backward pass continues."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import distributed
from ctensor._core import Tensor
from ctensor.autograd.engine import is_accumulating_all_leaves, queue_callback

_FIRST_BUCKET_BYTES = 1 << 20  # small, so that communication starts early


class _Bucket:
    """Parameters of one dtype and device, whose gradients are reduced as one tensor."""

    def __init__(self) -> None:
        self.parameters: dict[int, Tensor] = {}  # by index in the reducer
        self.geometries: list[tuple[Any, Any, int]] = []
        self.numel = 0
        self.views: list[Tensor] = []
        self.work: Any = None

    def add_parameter(self, index: int, parameter: Tensor) -> None:
        self.parameters[index] = parameter
        self.geometries.append((parameter.shape, ctensor.empty_like(parameter, device="meta").stride(), self.numel))
        self.numel += parameter.numel()

    def start_reduction(self, group: distributed.ProcessGroup, async_op: bool) -> None:
        # New memory in each step, because the views become gradients, which the program may keep.
        flat = next(iter(self.parameters.values())).new_empty(self.numel)
        self.views = [flat.as_strided(*geometry).data for geometry in self.geometries]
        for parameter, view in zip(self.parameters.values(), self.views, strict=True):
            if (grad := parameter.grad) is None:
                view.zero_()
            else:
                view.copy_(grad.detach().to_dense() if grad.is_sparse else grad.detach())
        self.work = distributed.all_reduce(flat, distributed.ReduceOp.AVG, group, async_op)

    def wait_for_reduction(self) -> None:
        work, self.work = self.work, None
        if work is not None:
            work.wait()


def _call_weak_method(reference: weakref.WeakMethod[Any], index: int, parameter: Tensor) -> None:
    if (method := reference()) is not None:
        method(index)


class Reducer:
    """Reduce the gradients of `parameters` in the backward pass that follows `prepare_for_backward`.

    Every rank reduces every bucket, in the same order, whichever parameters it used. At the end of the pass, the ranks
    exchange which parameters got a gradient, and which got another after their bucket had started.
    """

    def __init__(
        self, parameters: Sequence[Tensor], sparse_ids: set[int], group: distributed.ProcessGroup, bucket_bytes: float
    ) -> None:
        self._parameters, self._group = list(parameters), group
        self._sparse_indices = [index for index, parameter in enumerate(parameters) if id(parameter) in sparse_ids]
        self._buckets: list[_Bucket] = []
        open_buckets: dict[Any, _Bucket] = {}
        for index, parameter in reversed(list(enumerate(parameters))):  # approximately the order of the backward pass
            hook = functools.partial(_call_weak_method, weakref.WeakMethod(self._mark_ready), index)
            weakref.finalize(self, parameter.register_post_accumulate_grad_hook(hook).remove).atexit = False
            if id(parameter) not in sparse_ids:
                bucket = open_buckets.setdefault(key := (parameter.dtype, parameter.device), _Bucket())
                bucket.add_parameter(index, parameter)
                limit = bucket_bytes if self._buckets else min(bucket_bytes, _FIRST_BUCKET_BYTES)
                if bucket.numel * parameter.element_size() >= limit:
                    self._buckets.append(open_buckets.pop(key))
        self._buckets += open_buckets.values()
        self._used_indices: set[int] = set()  # since the last reduction, so including the passes under `no_sync`
        self._had_grad: list[bool] = []
        self._reset_pass()

    def _reset_pass(self) -> None:
        self._expects_backward = self._is_callback_queued = False
        self._ready_indices: set[int] = set()
        self._stale_indices: set[int] = set()
        self._started_count = 0

    def prepare_for_backward(self) -> None:
        if self._is_callback_queued and is_accumulating_all_leaves():  # a checkpoint repeats the forward pass
            return
        self._reset_pass()
        self._expects_backward = True
        self._had_grad = [parameter.grad is not None for parameter in self._parameters]

    def _queue_finalization(self) -> None:
        if self._expects_backward and not self._is_callback_queued:
            self._is_callback_queued = True
            queue_callback(self._finalize_backward)

    def mark_output_reached(self, grad: Tensor) -> None:
        """Participate in the reduction even if the pass reaches no parameter of this rank."""
        if is_accumulating_all_leaves():
            self._queue_finalization()

    def _mark_ready(self, index: int) -> None:
        self._used_indices.add(index)
        if not self._expects_backward:
            return
        self._queue_finalization()
        if index in self._ready_indices:  # reentrant checkpoints accumulate once in each nested pass
            self._stale_indices.add(index)
        self._ready_indices.add(index)
        # Nothing is left to overlap with the last bucket, so `_finalize_backward` reduces it on this thread.
        while self._started_count < len(self._buckets) - 1:
            bucket = self._buckets[self._started_count]
            if not bucket.parameters.keys() <= self._ready_indices:
                break
            bucket.start_reduction(self._group, async_op=True)
            self._started_count += 1

    def _reduce_sparse_grad(self, parameter: Tensor) -> None:
        grads: list[Any] = [None] * self._group.size()
        own_grad = None if parameter.grad is None else parameter.grad.detach().cpu()
        distributed.all_gather_object(grads, own_grad, self._group)
        if grads := sorted((grad for grad in grads if grad is not None), key=lambda grad: grad.is_sparse):
            total = functools.reduce(ctensor.add, grads) / self._group.size()
            parameter.grad = (total.coalesce() if total.is_sparse else total).to(parameter.device)

    def _finalize_backward(self) -> None:
        remaining_buckets, index_sets = self._buckets[self._started_count :], (self._used_indices, self._stale_indices)
        self._reset_pass()
        self._used_indices = set()
        for bucket in remaining_buckets:
            bucket.start_reduction(self._group, async_op=False)
        flags = [[index in indices for index in range(len(self._parameters))] for indices in index_sets]
        distributed.all_reduce(reduced := ctensor.tensor(flags, device="cpu"), distributed.ReduceOp.MAX, self._group)
        is_used, is_stale = reduced.tolist()
        for bucket in self._buckets:
            bucket.wait_for_reduction()
            if any(is_stale[index] for index in bucket.parameters):
                bucket.start_reduction(self._group, async_op=False)
            for (index, parameter), view in zip(bucket.parameters.items(), bucket.views, strict=True):
                if not is_used[index]:
                    continue
                if self._had_grad[index] and (grad := parameter.grad) is not None and not grad.is_sparse:
                    grad.data.copy_(view)  # the program may hold this tensor
                else:
                    parameter.grad = view
            bucket.views = []
        for index in self._sparse_indices:
            if is_used[index]:
                self._reduce_sparse_grad(self._parameters[index])
