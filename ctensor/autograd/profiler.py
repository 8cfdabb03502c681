"""The older interface of `ctensor.profiler`."""

from typing import Any, Self

from ctensor import profiler
from ctensor.profiler import ProfilerActivity, record_function
from ctensor.profiler._events import EventList, FunctionEventAvg

__all__ = ["profile", "record_function"]


class profile(profiler.profile):
    """Record as `profiler.profile` does, unless `enabled` is false. `use_device="cuda"` adds the GPU's kernels.

    There is one implementation, so `use_kineto` has no effect.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        use_cpu: bool = True,
        use_kineto: bool = False,
        **options: Any,
    ) -> None:
        if use_device not in (None, "cpu", "cuda"):
            raise ValueError(f"use_device must be None, 'cpu' or 'cuda', but got {use_device!r}")
        selection = {ProfilerActivity.CPU: use_cpu, ProfilerActivity.CUDA: use_cuda or use_device == "cuda"}
        super().__init__(activities=[activity for activity, is_used in selection.items() if is_used], **options)
        self.enabled = enabled

    def __enter__(self) -> Self | None:  # type: ignore[override]
        return super().__enter__() if self.enabled else None

    @property
    def function_events(self) -> EventList:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """Return the recorded CPU time in microseconds."""
        return self.events().self_cpu_time_total

    def total_average(self) -> FunctionEventAvg:
        """Return the sums over all events."""
        return self.events().total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Format the events as `events().table` does."""
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return self.table() if self._recordings else repr(self)
