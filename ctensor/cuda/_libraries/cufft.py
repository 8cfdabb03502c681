"""cuFFT's plans, in a bounded cache for each device. Their workspaces come from the pool, for one call at a time."""

import contextlib
import threading
from typing import Any, NamedTuple

from ctensor._dtype import DType
from ctensor.cuda._driver.bindings import OutOfMemoryError
from ctensor.cuda._libraries.loader import CUFFT, allocate_workspace, get_data_type

MAX_PLAN_COUNT = 256  # for each device; a plan holds tables in device memory


class PlanKey(NamedTuple):
    sizes: tuple[int, ...]  # of one signal; for a real transform, of the real one
    batch_count: int
    source_dtype: DType
    result_dtype: DType


class PlanCache:
    """The plans of one device. A plan has one stream and one workspace, so `lock` covers each use."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.plans: dict[PlanKey, Plan] = {}  # least recently used first
        self.retired_plans: list[tuple[int, set[Any]]] = []  # the handle and the streams of each unreferenced plan

    def destroy_retired_plans(self, context: Any) -> None:
        """Destroy plans after their pending work, unless a capture is in progress, which forbids the wait."""
        while self.retired_plans and not context.captures:
            handle, streams = self.retired_plans.pop()
            for stream in streams:
                stream.synchronize()
            CUFFT.call(context, CUFFT.load().destroy, handle)

    def create_plan(self, context: Any, key: PlanKey) -> "Plan":
        if len(self.plans) >= MAX_PLAN_COUNT:
            del self.plans[next(iter(self.plans))]
        self.destroy_retired_plans(context)
        with contextlib.suppress(OutOfMemoryError):
            return CUFFT.call_idempotent(context, Plan, self, key)
        self.plans.clear()
        self.destroy_retired_plans(context)
        return CUFFT.call_idempotent(context, Plan, self, key)


class Plan:
    """A plan, which the cache and each graph that runs it refer to."""

    def __init__(self, cache: PlanCache, key: PlanKey) -> None:
        cufft = CUFFT.load()
        self.retired_plans, self.streams = cache.retired_plans, set[Any]()
        self.handle = cufft.create()
        cufft.set_auto_allocation(self.handle, 0)
        # Null embeddings select contiguous signals, and make cuFFT ignore the strides and distances.
        self.workspace_bytes = cufft.xt_make_plan_many(
            *(self.handle, len(key.sizes), key.sizes),
            *(0, 1, 1, get_data_type(key.source_dtype)),
            *(0, 1, 1, get_data_type(key.result_dtype)),
            *(key.batch_count, get_data_type(key.source_dtype.to_complex())),
        )

    def __del__(self) -> None:
        if hasattr(self, "handle"):
            self.retired_plans.append((self.handle, self.streams))


plan_caches: dict[int, PlanCache] = {}  # by device index


def run_transform(context: Any, key: PlanKey, source: int, result: int, exponent_sign: int) -> None:
    """Enqueue a transform from the address `source` to the address `result`. cuFFT's direction is `exponent_sign`."""
    cufft, stream = CUFFT.load(), context.get_current_stream()
    cache = plan_caches.get(context.device_index) or plan_caches.setdefault(context.device_index, PlanCache())
    with cache.lock, CUFFT.use(context):
        plan = cache.plans.pop(key) if key in cache.plans else cache.create_plan(context, key)
        cache.plans[key] = plan
        plan.streams.add(stream)
        context.keep_alive(plan)
        CUFFT.translate_call(cufft.set_stream, plan.handle, stream.address)
        if plan.workspace_bytes:
            _workspace, workspace_address = allocate_workspace(context, plan.workspace_bytes)
            CUFFT.translate_call(cufft.set_work_area, plan.handle, workspace_address)
        CUFFT.call(context, cufft.xt_exec, plan.handle, source, result, exponent_sign)
