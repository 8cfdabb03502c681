"""`DistributedDataParallel`, which trains one replica of a module in each rank."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.cuda.devices import resolve_device_index
from ctensor.nn.modules.module import Module
from ctensor.nn.parallel.data_parallel import move_tensors

__all__ = ["DistributedDataParallel"]

_COALESCED_BYTES = 1 << 20  # a larger tensor is broadcast alone, without a copy


def _iterate_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_tensors(item)
    elif dataclasses.is_dataclass(value):
        yield from _iterate_tensors([getattr(value, field.name) for field in dataclasses.fields(value)])


class DistributedDataParallel(Module):
    """Copy the state of rank 0's `module` to every rank, and average the gradients during each backward pass.

    `device_ids` may have one GPU, to which the inputs are moved. With `broadcast_buffers`, each training step starts
    from the buffers of rank 0. Gradients are reduced in buckets of `bucket_cap_mb` MiB, by default 25. A parameter that
    no rank used keeps its `grad`; `find_unused_parameters` is needed only if a rank may use no parameter at all.
    `output_device`, `dim`, `check_reduction`, `gradient_as_bucket_view` and `static_graph` have no effect.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
        broadcast_buffers: bool | None = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        self.module, self.dim, self.static_graph = module, dim, static_graph
        self.find_unused_parameters, self.gradient_as_bucket_view = find_unused_parameters, gradient_as_bucket_view
        syncs_initial_buffers = broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = syncs_initial_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        parameters = self._select_tensors(module.named_parameters())
        if not any(parameter.requires_grad for parameter in parameters):
            raise RuntimeError("module must have a parameter that requires a gradient, but got none")
        self.device = parameters[0].device
        if device_ids and (len(device_ids) > 1 or self.device.type == "cpu"):
            raise ValueError(f"device_ids must be None, or one GPU for a module on a GPU, but got {device_ids}")
        self.device_ids = [resolve_device_index(device_ids[0])] if device_ids else None
        self.output_device = self.device_ids[0] if self.device_ids and output_device is None else output_device
        self._create_reducer(process_group)
        if init_sync:
            self._broadcast_tensors(parameters)
            if syncs_initial_buffers:
                self._sync_buffers()

    def _select_tensors(self, named_tensors: Iterable[tuple[str, Tensor]]) -> list[Tensor]:
        return [tensor for name, tensor in named_tensors if name not in self.parameters_to_ignore]

    def _create_reducer(self, process_group: Any) -> None:
        # Imported here, so that a program with one process does not load `ctensor.distributed`.
        from ctensor.distributed._groups import require_group
        from ctensor.nn.parallel._reducer import Reducer

        self.process_group = require_group(process_group)
        parameters = self._select_tensors(self.module.named_parameters())
        signature = [(list(parameter.shape), parameter.dtype.name, parameter.requires_grad) for parameter in parameters]
        signatures: list[Any] = [None] * self.process_group.size()
        ctensor.distributed.all_gather_object(signatures, signature, self.process_group)
        for rank, other_signature in enumerate(signatures):
            for index, (expected, actual) in enumerate(itertools.zip_longest(signatures[0], other_signature)):
                if expected != actual:
                    raise RuntimeError(
                        f"parameter {index} must have the same shape, dtype and requires_grad in all ranks, but got "
                        f"{expected} in rank 0 and {actual} in rank {rank}"
                    )
        embedding_types = ctensor.nn.Embedding, ctensor.nn.EmbeddingBag
        sparse_ids = {
            id(layer.weight) for layer in self.module.modules() if isinstance(layer, embedding_types) and layer.sparse
        }
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        # In a group of their own, buckets need no fixed order relative to other collectives, such as SyncBatchNorm's.
        self.reducer = Reducer(trainable, sparse_ids, self.process_group.duplicate(), self.bucket_bytes_cap)

    def _broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        messages: dict[Any, list[Tensor]] = {}
        for index, tensor in enumerate(tensors):
            messages.setdefault(index if tensor.nbytes > _COALESCED_BYTES else tensor.dtype.name, []).append(tensor)
        for message in messages.values():
            ctensor.distributed._collectives.broadcast_tensors(self.process_group, message, 0)

    def _sync_buffers(self) -> None:
        self._broadcast_tensors(self._select_tensors(self.module.named_buffers()))

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not ctensor.distributed.group.WORLD:
            raise RuntimeError("process_group must be the default group to pickle or copy a DistributedDataParallel")
        return {name: value for name, value in vars(self).items() if name not in ("process_group", "reducer")}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__(state)
        self._create_reducer(None)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients locally for the forward passes in this block. The next step outside it averages them."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = move_tensors((inputs, kwargs), ctensor.device("cuda", self.device_ids[0]))
        if self.process_group.size() == 1:
            return self.module(*inputs, **kwargs)
        if self.broadcast_buffers and self.require_forward_param_sync:
            self._sync_buffers()
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = ctensor.is_grad_enabled() and self.require_backward_grad_sync
        if self.require_forward_param_sync:
            self.reducer.prepare_for_backward()
            for tensor in _iterate_tensors(output) if self.find_unused_parameters else ():
                if tensor.grad_fn is not None:
                    tensor.register_hook(self.reducer.mark_output_reached)
        return output
