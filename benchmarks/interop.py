"""Measure the overhead of NumPy's functions and the array API over the methods that they dispatch to."""

import timeit

import numpy as np

import ctensor

ROUND_COUNT, CALL_COUNT = 40, 500

# The method, the same through NumPy, and the same through the array API.
CASES = [
    ("a.exp()", "np.exp(a)", "xp.exp(a)"),
    ("a.add(b)", "np.add(a, b)", "xp.add(a, b)"),
    ("a.mul(2.0)", "np.multiply(a, 2.0)", "xp.multiply(a, 2.0)"),
    ("a.maximum(b)", "np.maximum(a, b)", "xp.maximum(a, b)"),
    ("a.lt(b)", "np.less(a, b)", "xp.less(a, b)"),
    ("ctensor.add(a, b, out=c)", "np.add(a, b, out=c)", ""),
    ("a.add(array)", "array + a", ""),
    ("a.add(array)", "a + array", ""),
    ("a.matmul(b)", "np.matmul(a, b)", "xp.matmul(a, b)"),
    ("a.matmul(b)", "np.dot(a, b)", ""),
    ("a.sum()", "np.sum(a)", "xp.sum(a)"),
    ("a.sum(0)", "np.sum(a, axis=0)", "xp.sum(a, axis=0)"),
    ("a.sum(0)", "np.add.reduce(a)", ""),
    ("a.mean(1, True)", "np.mean(a, axis=1, keepdims=True)", "xp.mean(a, axis=1, keepdims=True)"),
    ("a.amax(0)", "np.max(a, axis=0)", "xp.max(a, axis=0)"),
    ("a.argmax()", "np.argmax(a)", "xp.argmax(a)"),
    ("a.std(0, False)", "np.std(a, axis=0)", "xp.std(a, axis=0)"),
    ("mask.any()", "np.any(mask)", "xp.any(mask)"),
    ("a.cumsum(0)", "np.cumsum(a, axis=0)", "xp.cumulative_sum(a, axis=0)"),
    ("a.reshape((2, 8))", "np.reshape(a, (2, 8))", "xp.reshape(a, (2, 8))"),
    ("a.permute((1, 0))", "np.transpose(a, (1, 0))", "xp.permute_dims(a, (1, 0))"),
    ("ctensor.cat([a, b])", "np.concatenate([a, b])", "xp.concat([a, b])"),
    ("ctensor.stack([a, b])", "np.stack([a, b])", "xp.stack([a, b])"),
    ("a.where(mask, b)", "np.where(mask, a, b)", "xp.where(mask, a, b)"),
    ("a.clamp(0, 1)", "np.clip(a, 0, 1)", "xp.clip(a, 0, 1)"),
    ("a.sort()", "np.sort(a)", "xp.sort(a)"),
    ("ctensor.zeros_like(a)", "np.zeros_like(a)", "xp.zeros_like(a)"),
]


def main() -> None:
    a, b, c = ctensor.randn(3, 4, 4)
    namespace = {"ctensor": ctensor, "np": np, "a": a, "b": b, "c": c, "mask": a > 0, "array": b.numpy()}
    namespace["xp"] = a.__array_namespace__()
    print(f"{'microseconds':36}{'method':>8}{'np extra':>10}{'xp extra':>10}")
    max_overheads = [0.0, 0.0]
    for case in CASES:
        timers = [timeit.Timer(statement, globals=namespace) for statement in case if statement]
        round_times = [[timer.timeit(CALL_COUNT) / CALL_COUNT * 1e6 for timer in timers] for _ in range(ROUND_COUNT)]
        method_time, *wrapper_times = map(min, zip(*round_times, strict=True))
        for column, time in enumerate(wrapper_times):
            max_overheads[column] = max(max_overheads[column], time - method_time)
        print(f"{case[1]:36}{method_time:8.2f}", *(f"{time - method_time:9.2f}" for time in wrapper_times))
    print(f"{'maximum':44}", *(f"{overhead:9.2f}" for overhead in max_overheads))


if __name__ == "__main__":
    main()
