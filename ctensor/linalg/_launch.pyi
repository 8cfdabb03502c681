# Written by tools/make_stubs.py. Do not edit.
import builtins

def launch_routine(name: str, batch_size: builtins.int, outputs: list, inputs: list, **options: object) -> None:
    """Run a routine on new contiguous `outputs` and on `inputs`, unless the first output is empty.

    Each operand has `batch_size` items, or is None."""
