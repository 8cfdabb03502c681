"""Names for annotations. To Cython they are any object but None; _typing.py says what each accepts."""

ctypedef object Decorator
ctypedef object DeviceLike
ctypedef object Dims
ctypedef object Indices
ctypedef object Integer  # unlike `int`, it truncates no float
ctypedef object Layout
ctypedef object MemoryFormat
ctypedef object Number
ctypedef object Operand
ctypedef object Shape
ctypedef object Tensors
