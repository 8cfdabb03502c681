"""Compare a call's float16 or bfloat16 results and gradients with its float64 ones on the same values."""

import ml_dtypes
import numpy as np

import ctensor
from tests.opinfo.calls import Sample, list_tensors, run_call
from tests.support.reference import get_dtype_name, to_numpy

# Pairs of (input_scale, grad_scale). Except for (1, 1), their squares and products exceed the range of float16.
SCALES = {"float16": [(1, 1), (200, 2**-9), (2**-10, 2**-9), (2**-8, 200)], "bfloat16": [(1, 1), (200, 2**-9)]}
DTYPE_DEPENDENT_OPERATORS = {"nextafter", "nan_to_num"}  # their results are defined by the dtype's spacing or range


def round_to(array, dtype):
    return np.asarray(array).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype).astype(np.float64)


class RoundedInput(Sample):
    """The values of `source`, scaled unless they are confined to a domain, and exactly representable in `dtype`."""

    def __init__(self, source, dtype, scale):
        super().__init__(*source.shape, differentiable=source.differentiable)
        self.source, self.dtype, self.scale = source, dtype, scale if source.transform is None else 1

    def make_array(self, rng, dtype):
        rounded_array = round_to(self.source.make_array(rng, "float64") * self.scale, self.dtype)
        return rounded_array.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def round_inputs(value, dtype, scale):
    if isinstance(value, dict):
        return {key: round_inputs(item, dtype, scale) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(round_inputs(item, dtype, scale) for item in value)
    return RoundedInput(value, dtype, scale) if isinstance(value, Sample) else value


def evaluate_call(call, dtype, reduced_dtype, grad_scale, device="cpu"):
    """Return the results, and the gradients for incoming gradients that are positive, so that their sums grow."""
    leaves, rng = [], np.random.default_rng(3)
    results = list_tensors(run_call(call, ctensor, dtype, device=device, leaves=leaves if call.derivatives else None))
    outputs = [result for result in results if result.requires_grad and result.is_floating_point()]
    if outputs:
        seeds = [round_to(rng.uniform(0.5, 1.5, output.shape) * grad_scale, reduced_dtype) for output in outputs]
        ctensor.autograd.backward(outputs, [out.new_tensor(seed) for out, seed in zip(outputs, seeds, strict=True)])
    return results, [leaf.grad for leaf in leaves if leaf.grad is not None]


def check_rounded_once(call, dtype, input_scale, grad_scale, device="cpu"):
    """Check that every element is the float64 value, to within float32's error and one rounding to `dtype`."""
    args, kwargs = round_inputs((call.args, call.kwargs), dtype, input_scale)
    call, limits = call.replace(args=args, kwargs=kwargs), ctensor.finfo(getattr(ctensor, dtype))
    outcomes = [evaluate_call(call, dtype, dtype, grad_scale, device)]
    outcomes += [evaluate_call(call, wider_dtype, dtype, grad_scale) for wider_dtype in ("float32", "float64")]
    for output_kind, tensors in zip(("result", "gradient"), zip(*outcomes, strict=True), strict=True):
        for index, tensors_by_precision in enumerate(zip(*tensors, strict=True)):
            if get_dtype_name(tensors_by_precision[0]) != dtype or (
                output_kind == "result" and call.name in DTYPE_DEPENDENT_OPERATORS
            ):
                continue
            actual, float32_result, expected = (to_numpy(tensor).astype(np.float64) for tensor in tensors_by_precision)
            float32_error = np.nan_to_num(abs(float32_result - expected), nan=0, posinf=0).max(initial=0)
            max_magnitude = np.nan_to_num(abs(expected), nan=0, posinf=0).max(initial=0)
            tolerance = 2 * float32_error + 1e-6 * max_magnitude + limits.tiny * limits.eps
            if output_kind == "gradient" and call.name.rpartition(".")[2] in ("softmax", "softmin"):
                # As in PyTorch, the softmax gradient reads the rounded output, so attention saves its weights once.
                tolerance += limits.eps * grad_scale * float(outcomes[2][0][0].detach().max())
            expected = np.where(
                np.isinf(float32_result), float32_result, expected
            )  # bfloat16 cannot exceed the range of float32
            expected = np.where(np.isinf(round_to(expected, dtype)), round_to(expected, dtype), expected)
            description = f"{output_kind} {index} of {call}, input_scale={input_scale}, grad_scale={grad_scale}"
            np.testing.assert_allclose(actual, expected, rtol=0.51 * limits.eps, atol=tolerance, err_msg=description)
