"""The operators, by topic. Importing a module registers its operators.

The modules that are not imported here are helpers, or load on first use (see `ctensor._lazy_modules`).
"""

import ctensor._ops.creation.factories
import ctensor._ops.creation.ranges
import ctensor._ops.creation.sequences
import ctensor._ops.indexing.gather_scatter
import ctensor._ops.indexing.scatter_reduce
import ctensor._ops.indexing.subscript
import ctensor._ops.matmul.einsum
import ctensor._ops.matmul.primitives
import ctensor._ops.matmul.products
import ctensor._ops.nn.softmax
import ctensor._ops.pointwise.comparison
import ctensor._ops.pointwise.composite
import ctensor._ops.pointwise.primitives
import ctensor._ops.random.distributions
import ctensor._ops.random.primitives
import ctensor._ops.reduction.norm
import ctensor._ops.reduction.primitives
import ctensor._ops.reduction.scan
import ctensor._ops.reduction.statistics
import ctensor._ops.shape.concatenate
import ctensor._ops.shape.diagonal
import ctensor._ops.shape.repeat
import ctensor._ops.shape.split
import ctensor._ops.shape.split_stack
import ctensor._ops.shape.triangular
import ctensor._ops.shape.views
import ctensor._ops.sorting.sort
import ctensor._ops.sorting.unique
import ctensor._ops.tensor.constructor
import ctensor._ops.tensor.conversion
import ctensor._ops.tensor.legacy_types
import ctensor._ops.tensor.metadata
import ctensor._ops.tensor.printing
import ctensor._ops.tensor.resize
import ctensor._ops.tensor.storage  # noqa: F401
