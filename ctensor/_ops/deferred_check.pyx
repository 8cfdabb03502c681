"""Check a condition on a GPU without waiting for it. Loaded on first use."""

from ctensor._backend cimport READ, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor
from ctensor._dtype cimport BOOL, get_dtype
from ctensor._kernels.indexing cimport ConditionParams
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand

from ctensor._runtime.registry import op

cdef Kernel CHECK_CONDITION = get_kernel("indexing.check_condition")
cdef dict encoded_texts = {}  # never freed, because an error's record points to them


cdef bytes encode_text(str text):
    return encoded_texts.setdefault(text, text.encode())


@op(function=False)
def _defer_check(input: Tensor, operator_name: str, message: str) -> None:
    """Make a later call raise RuntimeError with the constant `message` if an element of `input` is false."""
    cdef Tensor condition = make_contiguous_no_grad(input, get_dtype(BOOL))
    cdef bytes encoded_name = encode_text(operator_name), encoded_message = encode_text(message)
    cdef ConditionParams params = ConditionParams(condition.numel, encoded_name, encoded_message)
    cdef OperandInfo operand
    set_operand(&operand, condition, READ)
    if condition.numel:
        launch(CHECK_CONDITION, condition.storage.backend, &operand, 1, &params)
