"""Conjugate views of complex tensors, without a flag that every kernel would have to test.

Such a view has its own storage, which holds the conjugated elements, and every write to either side is copied to the
other at once. Its strides have a gap wherever its source's do, so `contiguous` and `reshape` copy in the same cases.
The conjugate of a conjugate view is a view of the source, so links never form a chain.
"""

cimport cython
from cpython.object cimport PyObject

from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport (
    INLINE_BUFFER_BYTES, Storage, Tensor, allocate_heap_storage, check_bounds, get_geometry, new_storage, new_tensor,
)
from ctensor._dtype cimport Scalar, read_scalar
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._runtime.autograd_graph cimport get_source_storage, mark_view, set_conjugate_history, should_record_grad
from ctensor._runtime.copy cimport fill_elements
from ctensor._runtime.launch cimport launch_iterator
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport add_tensor_operand, init_iterator, reorder_and_coalesce_dims
from ctensor._shape cimport MAX_DIMS, Geometry, Index, abs_index, append_dim, find_extent, sort_dims_by_stride

cdef Kernel POINTWISE_KERNEL = get_kernel("pointwise.pointwise")
cdef PointwiseOp CONJ = get_pointwise_op("_conj")


cdef int copy_conjugate(Tensor target, Tensor source) except -1:
    cdef TensorIterator iterator
    init_iterator(&iterator, target.ndim, target.sizes)
    add_tensor_operand(&iterator, target, WRITE)
    add_tensor_operand(&iterator, source, READ)
    reorder_and_coalesce_dims(&iterator, 0)
    cdef PointwiseParams params = PointwiseParams(&iterator, CONJ.id, target.dtype.id)
    return launch_iterator(POINTWISE_KERNEL, target.storage.backend, &iterator, &params)


cdef int find_byte_range(Tensor tensor, Index* start, Index* end) except -1:
    cdef Geometry geometry
    get_geometry(tensor, &geometry)
    find_extent(&geometry, start, end)
    start[0], end[0] = start[0] * tensor.dtype.itemsize, end[0] * tensor.dtype.itemsize
    return 0


cdef Tensor narrow_last_dim(Tensor region, Index start, Index end):
    cdef Geometry geometry
    get_geometry(region, &geometry)
    geometry.offset += start * region.strides[region.ndim - 1]
    geometry.sizes[region.ndim - 1] = end - start
    return new_tensor(region.storage, region.dtype, &geometry)


cdef Tensor update_region(Tensor stale_region, Tensor written_region, Tensor target):
    """Copy the rows of `written_region` that may overlap `target`. Return those of `stale_region`, or None."""
    cdef Index target_start, target_end, row_start, row_end
    cdef Index start = 0, end = written_region.sizes[written_region.ndim - 1]
    cdef Index step = written_region.strides[written_region.ndim - 1] * written_region.dtype.itemsize
    find_byte_range(target, &target_start, &target_end)
    if step > 0:
        find_byte_range(narrow_last_dim(written_region, 0, 1), &row_start, &row_end)
        start = max(target_start - row_end + step, 0) // step
        end = min(max(target_end - row_start + step - 1, 0) // step, end)
    if start >= end or target.numel == 0:
        return None
    cdef Tensor rows = narrow_last_dim(stale_region, start, end)
    copy_conjugate(rows, narrow_last_dim(written_region, start, end))
    rows.storage.version += target.own_version is None
    rows.own_version = target.own_version
    return rows


@cython.final
cdef class ConjugateSet:
    """The `conjugates` of a source: the addresses of the storages that hold conjugates of its elements."""

    cdef set addresses

    def __cinit__(self):
        self.addresses = set()

    def get_source_storage(self, storage: Storage) -> Storage:
        return storage

    def propagate_write(self, target: Tensor, Storage skipped_storage=None) -> None:
        cdef Storage storage
        for address in list(self.addresses):
            if address in self.addresses:  # another thread may have destroyed the storage during a copy
                storage = <Storage><PyObject*><size_t>address
                if storage is not skipped_storage:
                    region, source_region = storage.conjugates.make_regions()
                    update_region(region, source_region, target)


@cython.final
@cython.no_gc
cdef class ConjugateLink:
    """The `conjugates` of a conjugate view's storage.

    A region has each element once, with coalesced dimensions, the innermost first.
    """

    cdef Tensor source_region
    cdef Geometry region
    cdef PyObject* storage  # borrowed, because it owns this link

    def __dealloc__(self):
        if self.storage != NULL:
            siblings = <ConjugateSet>self.source_region.storage.conjugates
            siblings.addresses.remove(<size_t>self.storage)
            if not siblings.addresses:
                self.source_region.storage.conjugates = None

    def get_source_storage(self, storage: Storage) -> Storage:
        return self.source_region.storage

    def make_regions(self) -> tuple[Tensor, Tensor]:
        """Return the region of the conjugate and that of the source, as new tensors without history."""
        cdef Tensor source = self.source_region
        check_bounds(<Storage>self.storage, source.dtype, &self.region)
        return (new_tensor(<Storage>self.storage, source.dtype, &self.region),
                narrow_last_dim(source, 0, source.sizes[source.ndim - 1]))

    def propagate_write(self, target: Tensor) -> None:
        region, source_region = self.make_regions()
        if (rows := update_region(source_region, region, target)) is not None:
            rows.storage.conjugates.propagate_write(rows, target.storage)

    cdef Index map_offset(self, Index offset) noexcept:
        """Return the source's offset for the conjugate's `offset`, or -1 if that is outside the region."""
        cdef Index index, source_offset = self.source_region.offset
        cdef int d
        for d in reversed(range(self.region.ndim)):
            index, offset = offset // self.region.strides[d], offset % self.region.strides[d]
            if not 0 <= index < self.region.sizes[d]:
                return -1
            source_offset += index * self.source_region.strides[d]
        return -1 if offset else source_offset

    cdef Tensor make_source_view(self, Tensor input):
        """Return the elements of the source whose conjugates `input` has."""
        cdef Geometry view
        cdef Index last_offset = input.offset, next_offset
        cdef int d
        get_geometry(input, &view)
        view.offset = self.map_offset(input.offset)
        cdef Index last_source_offset = view.offset
        cdef bint is_valid = view.offset >= 0 and input.dtype is self.source_region.dtype
        for d in range(input.ndim):
            if input.sizes[d] > 1:
                next_offset = self.map_offset(input.offset + input.strides[d])
                view.strides[d], is_valid = next_offset - view.offset, is_valid and next_offset >= 0
                last_offset += (input.sizes[d] - 1) * input.strides[d]
                last_source_offset += (input.sizes[d] - 1) * view.strides[d]
        if not is_valid or self.map_offset(last_offset) != last_source_offset:
            raise RuntimeError(
                "input must be within the conjugate view that it was made from, and have its dtype, but got "
                f"{input.dtype} with shape {list(input.shape)} and strides {input.stride()}; use conj_physical()"
            )
        check_bounds(self.source_region.storage, input.dtype, &view)
        return new_tensor(self.source_region.storage, input.dtype, &view)


cdef int choose_layout(Geometry* view, Geometry* region, Geometry* source_region) except -1:
    """Compute the two regions for `view`, the geometry of a source, and replace it with that of the conjugate."""
    cdef Geometry source = view[0]
    cdef const Index* strides = source.strides
    cdef int order[MAX_DIMS]
    cdef int d, last, dim_count = 0
    cdef Index low, high, source_span = 0
    for d in range(source.ndim):
        if source.sizes[d] > 1 and strides[d]:
            order[dim_count] = d
            dim_count += 1
    sort_dims_by_stride(dim_count, &strides, 1, order)
    region.ndim = source_region.ndim = 0
    view.offset, region.offset, source_region.offset = 0, 0, source.offset
    append_dim(region, 1, 1)
    append_dim(source_region, 1, 1)
    for d in order[:dim_count]:
        if abs_index(strides[d]) <= source_span:  # elements may overlap, so the region is the whole extent
            find_extent(&source, &low, &high)
            region.ndim = source_region.ndim = 1
            region.sizes[0] = source_region.sizes[0] = high - low
            view[0] = source
            view.offset, source_region.offset = source.offset - low, low
            return 0
        source_span += abs_index(strides[d]) * (source.sizes[d] - 1)
        last = region.ndim - 1
        view.strides[d] = region.strides[last] * region.sizes[last]
        if strides[d] == source_region.strides[last] * region.sizes[last]:
            region.sizes[last] = source_region.sizes[last] = region.sizes[last] * source.sizes[d]
        else:
            view.strides[d] += 1
            append_dim(region, source.sizes[d], view.strides[d])
            append_dim(source_region, source.sizes[d], strides[d])
    return 0


cdef Tensor create_linked_copy(Tensor input):
    cdef ConjugateLink link = ConjugateLink.__new__(ConjugateLink)
    cdef Geometry view, source_region
    cdef Index low, high
    cdef Scalar zero
    get_geometry(input, &view)
    choose_layout(&view, &link.region, &source_region)
    find_extent(&link.region, &low, &high)
    link.source_region = new_tensor(input.storage, input.dtype, &source_region)
    cdef Index nbytes = high * input.dtype.itemsize
    # An export of an inline buffer would leave no trace for `is_exported`.
    cdef Storage storage = (new_storage(nbytes, input.storage.backend) if nbytes > INLINE_BUFFER_BYTES
                            else allocate_heap_storage(nbytes, input.storage.backend))
    if link.region.ndim > 1:  # `save` writes the gaps too
        source_region.ndim, source_region.offset, source_region.sizes[0], source_region.strides[0] = 1, 0, high, 1
        read_scalar(0, &zero)
        fill_elements(new_tensor(storage, input.dtype, &source_region), &zero)
    copy_conjugate(new_tensor(storage, input.dtype, &link.region), link.source_region)
    cdef ConjugateSet siblings = ConjugateSet()
    if link.source_region.storage.conjugates is None:
        link.source_region.storage.conjugates = siblings
    (<ConjugateSet>link.source_region.storage.conjugates).addresses.add(<size_t><PyObject*>storage)
    link.storage, storage.conjugates, storage.readonly = <PyObject*>storage, link, input.storage.readonly
    return new_tensor(storage, input.dtype, &view)


cdef inline bint is_exported(Storage storage) noexcept:
    return storage.is_address_exposed or storage.owner is not storage.block


def make_conjugate_view(input: Tensor) -> Tensor:
    """Return the conjugate of the complex tensor `input`, as a view."""
    cdef bint is_conjugate = has_conjugate_storage(input)
    # Other code may have written to an exported conjugate, which its source would not show.
    if input.numel == 0 or input.is_meta or is_conjugate and is_exported(input.storage):
        return run_pointwise(CONJ, None, input)
    cdef Tensor result = (
        (<ConjugateLink>input.storage.conjugates).make_source_view(input) if is_conjugate else create_linked_copy(input)
    )
    if should_record_grad(input):
        set_conjugate_history(result, input)
    return mark_view(result, input)


cpdef bint has_conjugate_storage(Tensor input) except -1:
    """Return whether `input` is a conjugate view, or a view of one."""
    return get_source_storage(input.storage) is not input.storage
