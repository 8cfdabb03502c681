"""Gather rows or variable-length records from several tensors as if they were concatenated."""

cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from ctensor cimport _backend
from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, TensorIterator, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, get_geometry, prepare_data_access
from ctensor._dtype cimport INT32, INT64, UINT32, UINT64, DType, get_dtype
from ctensor._io.page_cache cimport is_resident, prefetch_pages
from ctensor._kernels.indexing cimport IndexOffsetsParams
from ctensor._runtime.differentiable_copy cimport fill_tensor
from ctensor._runtime.launch cimport launch, launch_iterator, set_operand
from ctensor._runtime.tensor_iterator cimport (
    add_host_operand, add_tensor_operand, init_iterator, reorder_and_coalesce_dims,
)
from ctensor._shape cimport (
    MAX_DIMS, Geometry, Index, abs_index, append_dim, as_tuple, find_extent, have_same_sizes, have_same_strides,
    set_contiguous_strides,
)
from ctensor.cpu.thread_pool cimport PARALLEL_COST, parallel_for

from typing import Any

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef Kernel COMPUTE_OFFSETS = get_kernel("indexing.compute_offsets"), GATHER = get_kernel("indexing.gather")

cdef enum:
    MAX_GAP_BYTES = 4096  # extents that are at most this far apart have no whole page between them
    PADDING_BYTES = 2048  # a multiple of every itemsize
    PREFETCH_BYTES = 1024  # of the next record; the hardware prefetcher continues from there
    CACHE_LINE_BYTES = 64
    MAX_SHORT_ROW_BYTES = 256
    SHORT_ROW_COST = 48  # of its cache miss
    PREFETCH_ROW_COUNT = 24  # the short rows between a prefetch and its use
    RECORD_COST = 500  # of the cache misses at the start of a record

cdef struct Bytes32:
    char bytes[32]

ctypedef fused Chunk:
    uint32_t
    uint64_t
    Bytes32

cdef struct Offsets:
    const char* data  # NULL for a shard of fixed-size rows
    Index stride  # in bytes
    int dtype_id

cdef struct Shard:
    # A sequence of items, which are the slices of a tensor along dimension 0. A record is a range of items.
    const char* data
    Index stride  # in bytes
    Index item_count
    Offsets offsets
    bint is_external  # the memory may be a mapped file

cdef struct Segment:
    # Consecutive samples, whose rows are `rows[i]`, or `first_row + i * step` if that is NULL.
    const Index* rows
    Index first_row, step

cdef struct Record:
    const char* data
    Index length, stride

cdef struct Extent:
    Index shard_index
    const char* start
    const char* end

cdef struct PadTask:
    const Record* records
    char* out
    Index item_bytes, padded_bytes
    Index run_bytes, run_count  # an item is stored as `run_count` contiguous runs, at `run_offsets`
    const Index* run_offsets
    const char* padding


cdef inline Index find_part(const vector[Index]& bounds, Index index) noexcept nogil:
    """Return the last part that starts at or before `index`. `bounds` has each part's start, and then the end."""
    cdef Index part = 0, search_size = bounds.size() - 1
    while search_size > 1:
        part += search_size >> 1 if bounds[part + (search_size >> 1)] <= index else 0
        search_size -= search_size >> 1
    return part


cdef inline Index read_offset(const Offsets* offsets, Index index) noexcept nogil:
    cdef const char* address = offsets.data + index * offsets.stride
    if offsets.dtype_id == INT32:
        return (<int32_t*>address)[0]
    return <Index>(<uint32_t*>address)[0] if offsets.dtype_id == UINT32 else (<Index*>address)[0]


cdef Offsets parse_offsets(Tensor offsets) except *:
    if (offsets.dtype.id not in (INT32, UINT32, INT64, UINT64) or offsets.ndim != 1 or not offsets.numel
            or offsets.storage.backend is not _backend.cpu_backend):
        raise ValueError(
            "RaggedDataset: offsets must be a non-empty CPU vector of 32-bit or 64-bit integers, but got "
            f"{offsets.dtype} with shape {list(offsets.shape)} on {offsets.device}"
        )
    return Offsets(prepare_data_access(offsets), offsets.strides[0] * offsets.dtype.itemsize, offsets.dtype.id)


def create_offsets_error(record_index: Any, start: Any, end: Any, item_count: Any) -> ValueError:
    """Return the error for a record whose offsets are out of order or out of bounds."""
    return ValueError(
        f"RaggedDataset: offsets must satisfy 0 <= start <= end <= {item_count}, the length of values, but got "
        f"start={start} and end={end} for record {record_index}"
    )


def check_offsets(offsets: Tensor, item_count: Index, first_record_index: Index) -> None:
    """Raise ValueError unless `offsets` is non-decreasing and within [0, item_count]."""
    cdef Offsets source = parse_offsets(offsets)
    cdef Index i = 0, record_count = offsets.numel - 1, start = read_offset(&source, 0), end = start
    owner_ref = offsets.storage.retain_memory()
    with nogil:
        while i < record_count:
            start, end = end, read_offset(&source, i + 1)
            if not 0 <= start <= end <= item_count:
                break
            i += 1
    del owner_ref
    if i < record_count:
        raise create_offsets_error(first_record_index + i, start, end, item_count)


def have_same_row_layout(tensors: list) -> bool:
    """Return whether `tensors` are plain CPU tensors whose rows have the same dtype, shape and strides."""
    cdef Tensor tensor, like
    if not all([type(item) is Tensor and item.ndim and item.is_cpu and not item.requires_grad for item in tensors]):
        return False
    like = find_first_non_empty(tensors)
    for tensor in tensors:
        if not (tensor.dtype is like.dtype and tensor.ndim == like.ndim
                and have_same_sizes(like.ndim - 1, tensor.sizes + 1, like.sizes + 1)):
            return False
        if tensor.numel and not (
                have_same_strides(like.ndim - 1, like.sizes + 1, tensor.strides + 1, like.strides + 1)
                and (prepare_data_access(tensor) - prepare_data_access(like)) % like.dtype.itemsize == 0):
            return False
    return True


cdef Tensor find_first_non_empty(list tensors):
    for tensor in tensors:
        if (<Tensor>tensor).numel:
            return tensor
    return tensors[0]


cdef const Index* get_index_pointer(Tensor indices) except? NULL:
    if (indices.dtype.id != INT64 or indices.ndim != 1 or not indices.contiguous
            or indices.storage.backend is not _backend.cpu_backend):
        raise TypeError(
            f"indices must be a contiguous int64 vector on the CPU, but got {indices.dtype} with shape "
            f"{list(indices.shape)} and strides {indices.stride()} on {indices.device}"
        )
    return <Index*>prepare_data_access(indices)


cdef inline Index wrap_index(Index index, Index sample_count) except -1:
    if not -sample_count <= index < sample_count:
        raise IndexError(f"index {index} is out of bounds for a dataset of {sample_count} samples")
    return index + sample_count if index < 0 else index


cdef Tensor allocate_output(DType dtype, Geometry* geometry, object allocate):
    set_contiguous_strides(geometry)
    if allocate is None:
        return allocate_tensor(dtype, geometry, _backend.cpu_backend)
    shape = as_tuple(geometry.ndim, geometry.sizes)
    cdef Tensor result = <Tensor?>allocate(shape, dtype)
    if not (result.dtype is dtype and result.shape == shape and result.contiguous and not result.storage.readonly
            and result.storage.backend is _backend.cpu_backend):
        raise ValueError(
            f"allocate must return a writable, contiguous CPU tensor of {dtype} with shape {list(shape)}, but got "
            f"{result.dtype} with shape {list(result.shape)} and strides {result.stride()} on {result.device}"
        )
    return result


cdef Tensor allocate_indices(Index count, object allocate):
    cdef Geometry geometry
    geometry.ndim, geometry.sizes[0] = 1, count
    return allocate_output(get_dtype(INT64), &geometry, allocate)


cdef void pad_records(void* context, Index begin, Index end) noexcept nogil:
    cdef const PadTask* task = <PadTask*>context
    cdef const Record* record
    cdef Index i, item, run, line, nbytes
    cdef char* out
    for i in range(begin, end):
        record = &task.records[min(i + 1, end - 1)]
        for line in range(min(record.length * record.stride, PREFETCH_BYTES) // CACHE_LINE_BYTES + 1):
            prefetch(record.data + line * CACHE_LINE_BYTES)
        record, out = &task.records[i], task.out + i * task.padded_bytes
        nbytes = record.length * task.item_bytes
        if nbytes and task.run_count == 1 and record.stride == task.item_bytes:
            memcpy(out, record.data, nbytes)
        else:
            for item in range(record.length):
                for run in range(task.run_count):
                    memcpy(out + item * task.item_bytes + run * task.run_bytes,
                           record.data + item * record.stride + task.run_offsets[run], task.run_bytes)
        while nbytes < task.padded_bytes:
            memcpy(out + nbytes, task.padding, min(task.padded_bytes - nbytes, PADDING_BYTES))
            nbytes += PADDING_BYTES


cdef inline void prefetch_short_row(const char* row, Index row_bytes) noexcept:
    cdef Index offset = CACHE_LINE_BYTES
    prefetch(row)
    while offset < row_bytes:
        prefetch(row + offset)
        offset += CACHE_LINE_BYTES
    prefetch(row + row_bytes - 1)


cdef int gather_short_rows(Chunk* result, const Shard* shard, const Index* rows, Index count,
                           Index row_bytes) except -1:
    """Check and copy contiguous rows in one pass. A row's first two chunks may overlap.

    Rows of one word take so few instructions that their loads overlap without a prefetch.
    """
    cdef const char* data = shard.data
    cdef const char* source
    cdef char* out = <char*>result
    cdef Index i, row, offset, stride = shard.stride, row_count = shard.item_count
    if Chunk is Bytes32:
        for i in range(min(PREFETCH_ROW_COUNT, count)):
            prefetch_short_row(data + rows[i] * stride, row_bytes)
    else:
        row_bytes = sizeof(Chunk)
    for i in range(count):
        row = rows[i]
        source = data + (row if <size_t>row < <size_t>row_count else wrap_index(row, row_count)) * stride
        memcpy(out, source, sizeof(Chunk))
        if Chunk is Bytes32:
            if i < count - PREFETCH_ROW_COUNT:
                prefetch_short_row(data + rows[i + PREFETCH_ROW_COUNT] * stride, row_bytes)
            offset = row_bytes - sizeof(Chunk)
            while offset > 0:
                memcpy(out + offset, source + offset, sizeof(Chunk))
                offset -= sizeof(Chunk)
        out += row_bytes
    return 0


cdef inline void append_extent(vector[Extent]& extents, Extent extent) noexcept nogil:
    """Append `extent`, or merge it into the last one if it continues that."""
    cdef Extent* last = &extents.back() if extents.size() else NULL
    if (last and last.shard_index == extent.shard_index and extent.start <= last.end + MAX_GAP_BYTES
            and last.start <= extent.end + MAX_GAP_BYTES):
        last.start, last.end = min(last.start, extent.start), max(last.end, extent.end)
    elif extent.end > extent.start:
        extents.push_back(extent)


@cython.final
cdef class RowMap:
    """Map samples to rows. `segments` lists the rows as ranges and private int64 vectors, of valid indices."""

    cdef vector[Segment] segments
    cdef vector[Index] bounds
    cdef list segment_refs
    cdef bint has_only_ranges

    def __cinit__(self, segments: list):
        self.segment_refs, self.has_only_ranges = list(segments), True
        self.bounds.push_back(0)
        for segment in segments:
            if type(segment) is range:
                self.segments.push_back(Segment(NULL, segment.start, segment.step))
            else:
                self.segments.push_back(Segment(get_index_pointer(<Tensor?>segment), 0, 0))
                self.has_only_ranges = False
            self.bounds.push_back(self.bounds.back() + len(segment))

    cdef inline Index get_row(self, Index sample) noexcept nogil:
        cdef Index part = find_part(self.bounds, sample), index = sample - self.bounds[part]
        cdef const Segment* segment = &self.segments[part]
        return segment.rows[index] if segment.rows else segment.first_row + index * segment.step

    def map_indices(self, indices: Tensor) -> Tensor:
        """Return the row of each sample in `indices`, which count from the end if they are negative."""
        cdef const Index* samples = get_index_pointer(indices)
        cdef Index i, sample_count = self.bounds.back()
        cdef Tensor result = allocate_indices(indices.numel, None)
        cdef Index* rows = <Index*>prepare_data_access(result)
        for i in range(result.numel):
            rows[i] = self.get_row(wrap_index(samples[i], sample_count))
        return result


def gather_rows(columns: Any, fallback: Any, allocate: Any, indices: Any) -> Any:
    """Return the batch of `indices`, or `fallback(indices)` if that is not a tensor.

    `columns` is a Column, or lists and dicts of them, and the batch has the same structure.
    """
    return gather_columns(columns, <Tensor>indices, allocate) if isinstance(indices, Tensor) else fallback(indices)


cdef object gather_columns(object columns, Tensor indices, object allocate):
    if type(columns) is list:
        return [gather_columns(item, indices, allocate) for item in <list>columns]
    if type(columns) is dict:
        return {key: gather_columns(item, indices, allocate) for key, item in (<dict>columns).items()}
    cdef Column column = <Column?>columns
    return column.gather_padded(indices, allocate) if column.is_ragged else column.gather_fixed(indices, allocate)


@cython.final
cdef class Column:
    """One field of a dataset: the concatenated rows of its shards. It keeps their current memory alive.

    With `offsets`, one vector for each of `tensors`, a row is a variable-length record. `row_map` selects the rows.
    """

    cdef Tensor like, padding
    cdef const char* data
    cdef vector[Shard] shards
    cdef vector[Index] bounds, run_offsets
    cdef list owner_refs, memory_owners
    cdef RowMap row_map
    cdef Index item_start, item_span  # the bytes that an item covers, from its first element
    cdef Index run_bytes
    cdef Index short_row_bytes  # 0 unless `gather_small_batch` can copy the rows
    cdef readonly bint is_ragged
    cdef readonly Index row_count, external_bytes

    def __cinit__(self, tensors: list, row_map: RowMap | None = None, offsets: list | None = None,
                  padding_value: Any = 0):
        cdef Geometry geometry
        cdef Index i, min_offset, end_offset
        cdef Tensor tensor
        cdef Shard shard
        if not have_same_row_layout(tensors):
            raise ValueError("tensors must be plain CPU tensors whose rows have the same dtype, shape and strides")
        self.like, self.row_map, self.is_ragged = find_first_non_empty(tensors).detach(), row_map, offsets is not None
        self.data, self.owner_refs, self.memory_owners = prepare_data_access(self.like), [], []
        cdef Index itemsize = self.like.dtype.itemsize
        get_geometry(self.like, &geometry)
        geometry.sizes[0], geometry.offset = 1, 0
        find_extent(&geometry, &min_offset, &end_offset)
        self.item_start, self.item_span = min_offset * itemsize, (end_offset - min_offset) * itemsize
        if len(tensors) == 1 and self.like.numel and self.like[0].is_contiguous():
            if self.item_span in (4, 8) or 32 <= self.item_span <= MAX_SHORT_ROW_BYTES:
                self.short_row_bytes = self.item_span
        self.bounds.push_back(0)
        for i, tensor in enumerate(tensors):
            self.owner_refs.append(tensor.storage.retain_memory())
            self.memory_owners.append(tensor.storage.owner)
            shard = Shard(prepare_data_access(tensor), tensor.strides[0] * itemsize, tensor.sizes[0],
                          Offsets(NULL, 0, 0), tensor.storage.is_external and tensor.numel)
            if self.is_ragged:
                shard.offsets = parse_offsets(<Tensor?>offsets[i])
                self.owner_refs.append((<Tensor>offsets[i]).storage.retain_memory())
            self.row_count += (<Tensor>offsets[i]).numel - 1 if self.is_ragged else shard.item_count
            self.shards.push_back(shard)
            self.bounds.push_back(self.row_count)
            if shard.is_external:
                self.external_bytes += (shard.item_count - 1) * abs_index(shard.stride) + self.item_span
        if self.is_ragged:
            self.init_padding(padding_value)

    cdef int init_padding(self, object padding_value) except -1:
        cdef Geometry geometry
        cdef Index i, d, run_count, itemsize = self.like.dtype.itemsize
        geometry.ndim, geometry.sizes[0] = 1, PADDING_BYTES // itemsize
        self.padding = allocate_output(self.like.dtype, &geometry, None)
        fill_tensor(self.padding, padding_value)
        self.run_bytes = itemsize
        self.run_offsets.push_back(0)
        if not self.like.numel:  # nothing is copied, and no memory bounds the size of an item
            return 0
        for d in reversed(range(1, self.like.ndim)):
            run_count = self.run_offsets.size()
            if run_count == 1 and self.like.strides[d] * itemsize == self.run_bytes:
                self.run_bytes *= self.like.sizes[d]
                continue
            self.run_offsets.resize(run_count * self.like.sizes[d])
            for i in range(run_count, <Index>self.run_offsets.size()):
                self.run_offsets[i] = self.run_offsets[i - run_count] + self.like.strides[d] * itemsize
        return 0

    cdef Tensor map_samples(self, Tensor indices):
        return indices if self.row_map is None else self.row_map.map_indices(indices)

    cdef int compute_element_offsets(self, Tensor rows, vector[Index]& offsets) except -1:
        """Compute the offset of each fixed-size row from `data`."""
        cdef const Index* row_indices = get_index_pointer(rows)
        cdef Index i, row, part, itemsize = self.like.dtype.itemsize
        cdef int shift = 0
        cdef OperandInfo operands[2]
        cdef IndexOffsetsParams params = IndexOffsetsParams(
            rows.numel, self.row_count, self.like.strides[0], True, False, 0, "DataLoader"
        )
        offsets.resize(rows.numel)
        if self.shards.size() == 1:
            set_operand(&operands[0], None, WRITE)
            set_operand(&operands[1], None, READ)
            operands[0].data, operands[1].data = <char*>offsets.data(), <char*>row_indices
            launch(COMPUTE_OFFSETS, _backend.cpu_backend, operands, 2, &params)
            if not params.is_out_of_bounds:
                return 0
        while itemsize >> shift > 1:
            shift += 1
        for i in range(params.count):
            row = wrap_index(row_indices[i], self.row_count)
            part = find_part(self.bounds, row)
            offsets[i] = (<Index>self.shards[part].data - <Index>self.data
                          + (row - self.bounds[part]) * self.shards[part].stride) >> shift
        return 0

    cdef Tensor gather_small_batch(self, Tensor rows, object allocate):
        """Gather on this thread, without the two launches of the general path, which take longer than the copy."""
        cdef Geometry geometry
        get_geometry(self.like, &geometry)
        geometry.sizes[0] = rows.numel
        cdef Tensor result = allocate_output(self.like.dtype, &geometry, allocate)
        cdef const Index* row_indices = get_index_pointer(rows)
        cdef Index count = min(result.sizes[0], rows.numel)  # `allocate` can run any code
        cdef char* out = prepare_data_access(result)
        if count == 0:
            return result
        if self.short_row_bytes >= 32:
            gather_short_rows(<Bytes32*>out, &self.shards[0], row_indices, count, self.short_row_bytes)
        elif self.short_row_bytes == 8:
            gather_short_rows(<uint64_t*>out, &self.shards[0], row_indices, count, 8)
        else:
            gather_short_rows(<uint32_t*>out, &self.shards[0], row_indices, count, 4)
        return result

    cdef Tensor gather_fixed(self, Tensor indices, object allocate):
        if self.short_row_bytes and indices.numel < PARALLEL_COST // (SHORT_ROW_COST + self.short_row_bytes):
            return self.gather_small_batch(self.map_samples(indices), allocate)
        cdef vector[Index] offsets
        cdef Index strides[MAX_DIMS]
        cdef Geometry geometry
        cdef TensorIterator iterator
        cdef int d
        self.compute_element_offsets(self.map_samples(indices), offsets)
        get_geometry(self.like, &geometry)
        geometry.sizes[0] = offsets.size()
        cdef Tensor result = allocate_output(self.like.dtype, &geometry, allocate)
        if result.numel:
            init_iterator(&iterator, result.ndim, result.sizes)
            add_tensor_operand(&iterator, result, WRITE)
            for d in range(result.ndim):
                strides[d] = self.like.strides[d] if d else 0
            add_host_operand(&iterator, <char*>self.data, result.dtype.id, strides)
            for d in range(result.ndim):
                strides[d] = d == 0
            add_host_operand(&iterator, <char*>offsets.data(), INT64, strides)
            reorder_and_coalesce_dims(&iterator, -1)
            launch_iterator(GATHER, result.storage.backend, &iterator, &iterator)
        return result

    cdef inline bint locate_items(self, Index part, Index row, Index row_count, Index* start,
                                  Index* end) noexcept nogil:
        """Find the items of consecutive rows of one shard. Return whether they are within its bounds."""
        cdef const Shard* shard = &self.shards[part]
        row -= self.bounds[part]
        start[0] = read_offset(&shard.offsets, row) if self.is_ragged else row
        end[0] = read_offset(&shard.offsets, row + row_count) if self.is_ragged else row + row_count
        return 0 <= start[0] <= end[0] <= shard.item_count

    cdef Tensor locate_records(self, Tensor indices, vector[Record]& records, object allocate):
        """Return the records' lengths. Each offset is read once, so a concurrent write cannot bypass its check."""
        cdef Tensor rows = self.map_samples(indices)
        cdef const Index* row_indices = get_index_pointer(rows)
        cdef Index i, row, part, start = 0, end = 0
        cdef const Shard* shard
        records.resize(rows.numel)
        for i in range(rows.numel):
            row = wrap_index(row_indices[i], self.row_count)
            part = find_part(self.bounds, row)
            shard = &self.shards[part]
            if not self.locate_items(part, row, 1, &start, &end):
                raise create_offsets_error(row, start, end, shard.item_count)
            records[i] = Record(shard.data + start * shard.stride, end - start, shard.stride)
        cdef Tensor result = allocate_indices(records.size(), allocate)
        cdef Index* lengths = <Index*>prepare_data_access(result)
        for i in range(result.numel):
            lengths[i] = records[i].length
        return result

    cdef tuple gather_padded(self, Tensor indices, object allocate):
        cdef vector[Record] records
        cdef Tensor lengths = self.locate_records(indices, records, allocate)
        cdef Geometry geometry
        cdef Index i
        geometry.ndim, geometry.sizes[0], geometry.sizes[1] = 2, records.size(), 0
        for i in range(<Index>records.size()):
            geometry.sizes[1] = max(geometry.sizes[1], records[i].length)
        for i in range(1, self.like.ndim):
            append_dim(&geometry, self.like.sizes[i], 0)
        cdef Tensor padded = allocate_output(self.like.dtype, &geometry, allocate)
        cdef Index item_bytes = self.run_bytes * self.run_offsets.size()
        cdef PadTask task
        if padded.numel:
            task = PadTask(records.data(), prepare_data_access(padded), item_bytes, item_bytes * geometry.sizes[1],
                           self.run_bytes, self.run_offsets.size(), self.run_offsets.data(),
                           prepare_data_access(self.padding))
            parallel_for(pad_records, &task, records.size(), RECORD_COST + task.padded_bytes // 2)
        return padded, lengths

    def get_record_lengths(self, indices: Tensor) -> Tensor:
        """Return the length of each of the records `indices`."""
        cdef vector[Record] records
        return self.locate_records(indices, records, None)

    cdef void add_row_extents(self, vector[Extent]& extents, Index row, Index end_row) noexcept nogil:
        """Append the external memory of the rows in [row, end_row). Gaps of whole pages are left out."""
        cdef Index part, row_count, start = 0, end = 0
        cdef const Shard* shard
        while row < end_row:
            part = find_part(self.bounds, row)
            shard, row_count = &self.shards[part], min(end_row, self.bounds[part + 1]) - row
            if shard.is_external and abs_index(shard.stride) > self.item_span + MAX_GAP_BYTES:
                row_count = 1
            if shard.is_external and self.locate_items(part, row, row_count, &start, &end) and start < end:
                start, end = start * shard.stride, (end - 1) * shard.stride
                append_extent(extents, Extent(part, shard.data + min(start, end) + self.item_start,
                                              shard.data + max(start, end) + self.item_start + self.item_span))
            row += row_count

    cdef int find_batch_extents(self, vector[Extent]& extents, Tensor indices) except -1:
        """Append the external memory of the valid samples in `indices`. The gather reports the others."""
        cdef const Index* samples = get_index_pointer(indices)
        cdef Index i, row, sample_count = self.row_count if self.row_map is None else self.row_map.bounds.back()
        for i in range(indices.numel if self.external_bytes else 0):
            row = samples[i] + (sample_count if samples[i] < 0 else 0)
            if 0 <= row < sample_count:
                row = row if self.row_map is None else self.row_map.get_row(row)
                self.add_row_extents(extents, row, row + 1)
        return 0

    cdef list convert_extents(self, vector[Extent]& extents):
        return [
            (self.memory_owners[extent.shard_index], <Index>extent.start, extent.end - extent.start)
            for extent in extents
        ]

    def find_extents(self, start: Index, stop: Index) -> list:
        """Return `(owner, address, nbytes)` for the external memory of the samples in [start, stop)."""
        cdef vector[Extent] extents
        cdef RowMap row_map = self.row_map or RowMap([range(self.row_count)])
        cdef Index part, row, row_count
        start, stop = max(start, 0), min(stop, row_map.bounds.back() if self.external_bytes else 0)
        with nogil:
            while start < stop:
                part, row = find_part(row_map.bounds, start), row_map.get_row(start)
                row_count = min(stop, row_map.bounds[part + 1]) - start if row_map.segments[part].step == 1 else 1
                self.add_row_extents(extents, row, row + row_count)
                start += row_count
        return self.convert_extents(extents)

    def find_all_extents(self) -> list:
        """Return the extents of all samples, or those of all rows if the samples are listed in arbitrary order."""
        cdef vector[Extent] extents
        if self.row_map is not None and self.row_map.has_only_ranges:
            return self.find_extents(0, self.row_map.bounds.back())
        with nogil:
            self.add_row_extents(extents, 0, self.row_count)
        return self.convert_extents(extents)

    def find_cold_extents(self, indices: Tensor) -> list:
        """Return the extents of the samples `indices` that are not resident in memory, judged by one page of each."""
        cdef vector[Extent] extents, cold_extents
        self.find_batch_extents(extents, indices)
        for extent in extents:
            if not is_resident(extent.start + (extent.end - extent.start) // 2):
                cold_extents.push_back(extent)
        return self.convert_extents(cold_extents)

    def request_samples(self, indices: Tensor) -> None:
        """Start reading the samples `indices` from the disk, without waiting."""
        cdef vector[Extent] extents
        cdef size_t i
        self.find_batch_extents(extents, indices)
        with nogil:
            for i in range(extents.size()):
                prefetch_pages(extents[i].start, extents[i].end - extents[i].start)

    def get_row_bytes(self) -> int:
        """Return the mean number of bytes that one row spans."""
        return self.external_bytes // max(self.row_count, 1) if self.is_ragged else self.item_span
