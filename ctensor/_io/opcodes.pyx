"""Scan a pickle's opcodes without building anything.

pickle's own loader trusts every length and memo index, and hashes nested tuples by recursion.
`scan_pickle` bounds those, and the number of items that the loader hashes or copies.
"""

from libc.string cimport memchr, memcpy
from libcpp.vector cimport vector

from ctensor._shape cimport Index

import pickletools
from pickle import UnpicklingError

cdef enum:
    MAX_NESTING = 500
    BASE_COST_LIMIT = 1 << 27  # the number of items that the loader may hash or copy in any pickle
    COST_LIMIT_PER_BYTE = 64  # the additional number for each byte of the pickle
    BASE_COPY_LIMIT = 1 << 22  # the number of entries that calls may copy; one takes up to 100 bytes in a set
    COPY_LIMIT_PER_BYTE = 4
    SHORT_BINUNICODE = 0x8c  # the opcode of the short strings that STACK_GLOBAL takes

cdef Index MAX_WEIGHT = 1 << 60  # weights saturate, because sharing makes them grow exponentially

cdef enum Role:
    UNKNOWN, CREATE, LOAD_GLOBAL, CALL, MUTATE, POP, PUSH_MARK, DUPLICATE, MEMO_PUT, MEMO_GET, IGNORE, STOP

cdef enum Traversal:  # what the loader hashes or copies
    NOTHING, KEYS, OPERANDS, STATE

cdef struct Opcode:
    Role role
    Traversal traversal
    int width  # the byte width of the argument, or of its length prefix
    bint has_length_prefix
    int line_count  # the number of text lines in the argument
    bint pops_to_mark  # pops everything above the last mark
    int operand_count  # the number of operands below that mark
    bint is_scalar  # pushes an object that has no items

cdef struct Item:
    Index depth, weight  # a container's nesting depth, and its item count, in which shared items count repeatedly
    Index shallow_weight  # `weight` without the contents of dict values
    Index string_start, string_end  # the byte range of a length-prefixed string
    Index global_index  # the index in `global_uses` of the global that is or returned this item, or -1
    Role role
    bint is_dict
    bint is_sealed  # its state is set, or it came from a persistent id; no pickler modifies it after that
    bint is_stale  # it holds a container that has grown since, so its weights are too low
    Index last_edge  # the index in `edges` of the latest container that holds it, or -1
    Index entry_count  # at any depth, outside dict values; for a call's result, those of its arguments

cdef struct Edge:
    Index container  # an index in `items`
    Index previous_edge  # of the same item, or -1

cdef Opcode opcodes[256]


cdef int init_opcode_table() except -1:
    roles = {
        LOAD_GLOBAL: "GLOBAL STACK_GLOBAL",
        CALL: "REDUCE NEWOBJ NEWOBJ_EX INST OBJ PERSID BINPERSID",
        MUTATE: "APPEND APPENDS SETITEM SETITEMS ADDITEMS BUILD", POP: "POP POP_MARK",
        PUSH_MARK: "MARK", DUPLICATE: "DUP",
        MEMO_PUT: "PUT BINPUT LONG_BINPUT MEMOIZE",
        MEMO_GET: "GET BINGET LONG_BINGET", IGNORE: "PROTO FRAME", STOP: "STOP",
        UNKNOWN: "EXT1 EXT2 EXT4 NEXT_BUFFER READONLY_BUFFER",
    }
    traversals = {
        KEYS: "DICT SETITEM SETITEMS", OPERANDS: "REDUCE INST OBJ BINPERSID ADDITEMS FROZENSET", STATE: "BUILD",
    }
    role_by_name = {name: role for role, names in roles.items() for name in names.split()}
    traversal_by_name = {name: traversal for traversal, names in traversals.items() for name in names.split()}
    prefix_widths = {
        pickletools.TAKEN_FROM_ARGUMENT1: 1, pickletools.TAKEN_FROM_ARGUMENT4: 4,
        pickletools.TAKEN_FROM_ARGUMENT4U: 4, pickletools.TAKEN_FROM_ARGUMENT8U: 8,
    }
    for opcode_info in pickletools.opcodes:
        argument_size, stack_before = opcode_info.arg.n if opcode_info.arg else 0, opcode_info.stack_before
        pops_to_mark = pickletools.markobject in stack_before
        line_count = (argument_size == pickletools.UP_TO_NEWLINE) * (2 if opcode_info.name in ("GLOBAL", "INST") else 1)
        opcodes[<int>ord(opcode_info.code)] = Opcode(
            role_by_name.get(opcode_info.name, CREATE), traversal_by_name.get(opcode_info.name, NOTHING),
            prefix_widths.get(argument_size, max(argument_size, 0)), argument_size in prefix_widths, line_count,
            pops_to_mark,
            stack_before.index(pickletools.markobject) if pops_to_mark else len(stack_before),
            not stack_before and opcode_info.name not in (*role_by_name, "EMPTY_LIST", "EMPTY_DICT", "EMPTY_SET"),
        )
    return 0


init_opcode_table()


cdef class GlobalUse:
    """One opcode that looks up a global, and what the rest of the pickle does with that global."""

    cdef readonly str module, name
    cdef readonly Index start, end  # the byte range of the opcode
    cdef readonly bint is_called, is_modified, is_result_called, is_result_subscripted


cdef class Scanner:
    cdef bytes data
    cdef bint checks_limits
    cdef Index offset, cost, copy_count, frame_end
    cdef Index memo_count  # the number of entries in `memo` that are set, which is the index that MEMOIZE uses
    cdef vector[Item] items
    cdef vector[Edge] edges  # from an item to the containers that hold it, other than as a dict's value
    cdef vector[Index] stack, marks, memo  # indices in `items`; `marks` holds heights of the stack
    cdef list global_uses, frame_ranges

    cdef Index read_argument(self, const Opcode* opcode) except? -1:
        """Skip the argument. Return its integer value, or its length if it is length-prefixed."""
        cdef const char* start = <char*>self.data + self.offset
        cdef const char* newline = start
        cdef size_t value = 0
        if opcode.width > len(self.data) - self.offset:
            raise EOFError
        memcpy(&value, start, opcode.width)
        self.offset += opcode.width
        if opcode.has_length_prefix:
            if value > <size_t>(len(self.data) - self.offset):
                raise EOFError
            self.offset += value
        for _ in range(opcode.line_count):
            newline = <char*>memchr(<char*>self.data + self.offset, b"\n", len(self.data) - self.offset)
            if newline == NULL:
                raise EOFError
            self.offset = newline + 1 - <char*>self.data
        if opcode.line_count and opcode.role in (MEMO_PUT, MEMO_GET):
            return int(start[:newline - start])
        return value

    cdef Index pop_operands(self, const Opcode* opcode) except -1:
        """Return the stack height below the opcode's operands, and pop its mark if it has one."""
        cdef Index height = self.stack.size()
        if opcode.pops_to_mark:
            height = -1 if self.marks.empty() else self.marks.back()
            self.marks.resize(max(<Index>self.marks.size() - 1, 0))
        height -= opcode.operand_count
        if height < (0 if self.marks.empty() else self.marks.back()):
            raise UnpicklingError(f"the pickle is corrupt: the opcode before byte {self.offset} lacks operands")
        return height

    cdef str decode_string(self, Index stack_index):
        """Return the text of a length-prefixed string on the stack."""
        cdef Item item = self.items[self.stack[stack_index]]
        if not item.string_end:
            raise UnpicklingError(
                f"the pickle is corrupt: the global before byte {self.offset} is not named by strings"
            )
        self.add_cost(item.string_end - item.string_start)
        return self.data[item.string_start:item.string_end].decode(errors="replace")

    cdef Index add_global(self, const Opcode* opcode, Index start, Index stack_index) except -1:
        """Record the global that the opcode at byte `start` looks up, and return its index."""
        cdef GlobalUse use = GlobalUse()
        use.start, use.end, use.is_called = start, self.offset, opcode.role == CALL
        if opcode.line_count:
            use.module, use.name = self.data[start + 1:self.offset - 1].decode(errors="replace").split("\n")
        else:
            use.module, use.name = self.decode_string(stack_index), self.decode_string(stack_index + 1)
        self.global_uses.append(use)
        return len(self.global_uses) - 1

    cdef int record_use(self, const Opcode* opcode, const Item* target) except -1:
        """Record that the opcode calls or modifies `target`."""
        cdef GlobalUse use
        cdef bint is_subscript = opcode.traversal == KEYS
        if target.global_index >= 0:
            use = self.global_uses[target.global_index]
            use.is_called |= target.role == LOAD_GLOBAL and opcode.role == CALL
            use.is_modified |= target.role == LOAD_GLOBAL and opcode.role == MUTATE
            use.is_result_called |= target.role == CALL and opcode.role == CALL
            use.is_result_subscripted |= target.role == CALL and is_subscript
        elif is_subscript and self.checks_limits and not target.is_dict:
            # An assignment to a slice of a list would copy the value, which `cost` does not count.
            raise UnpicklingError(f"the pickle is corrupt: the opcode before byte {self.offset} requires a dict")
        return 0

    cdef int add_cost(self, Index item_count) except -1:
        self.cost = min(self.cost + item_count, MAX_WEIGHT)
        if self.checks_limits and self.cost > BASE_COST_LIMIT + COST_LIMIT_PER_BYTE * len(self.data):
            raise UnpicklingError(
                f"the pickle of {len(self.data)} bytes refers to more than {self.cost - 1} items that must be hashed "
                "or copied"
            )
        return 0

    cdef int add_copy_count(self, Index entry_count) except -1:
        self.copy_count = min(self.copy_count + entry_count, MAX_WEIGHT)
        if self.checks_limits and self.copy_count > BASE_COPY_LIMIT + COPY_LIMIT_PER_BYTE * len(self.data):
            raise UnpicklingError(
                f"the pickle of {len(self.data)} bytes passes more than {self.copy_count - 1} entries to calls that "
                "may copy them"
            )
        return 0

    cdef int mark_containers_stale(self, Index item_index) except -1:
        """Mark every container that holds the item, at any depth. Each edge is removed as it is followed."""
        cdef vector[Index] pending_indices
        cdef Item* item = &self.items[item_index]
        cdef Edge edge
        while item.last_edge >= 0 or not pending_indices.empty():
            if item.last_edge < 0:
                item = &self.items[pending_indices.back()]
                pending_indices.pop_back()
            else:
                edge = self.edges[item.last_edge]
                item.last_edge, self.items[edge.container].is_stale = edge.previous_edge, True
                pending_indices.push_back(edge.container)
        return 0

    cdef int build_item(self, const Opcode* opcode, Index start, Index argument_bytes) except -1:
        cdef Index i, base_height = self.pop_operands(opcode), height = self.stack.size()
        cdef Index first_operand = base_height + (opcode.role == MUTATE)
        cdef Item result = Item(
            0, 1 + argument_bytes // 8, 1 + argument_bytes // 8, 0, 0, -1, opcode.role, <char>self.data[start] in b"}d",
            <char>self.data[start] in b"PQ", False, -1, argument_bytes // 8,
        )
        cdef Item* operand
        cdef Index result_index = self.stack[base_height] if opcode.role == MUTATE else self.items.size()
        cdef bint is_dict_value
        if opcode.has_length_prefix:
            result.string_start, result.string_end = self.offset - argument_bytes, self.offset
        elif opcode.role == MUTATE:
            result = self.items[self.stack[base_height]]
            self.record_use(opcode, &result)
            # The loader would call the item's methods, which its state can replace with any class.
            if self.checks_limits and result.is_sealed:
                raise UnpicklingError(
                    f"the pickle is corrupt: byte {start} modifies an object after BUILD, or a persistent one"
                )
            result.is_sealed = opcode.traversal == STATE
        elif opcode.role == LOAD_GLOBAL or opcode.line_count == 2:
            result.global_index = self.add_global(opcode, start, base_height)
        elif opcode.role == CALL and base_height < height and opcode.operand_count != 1:  # not a persistent id
            self.record_use(opcode, &self.items[self.stack[base_height]])
            result.global_index = self.items[self.stack[base_height]].global_index
        for i in range(first_operand, height):
            operand = &self.items[self.stack[i]]
            is_dict_value = opcode.traversal == KEYS and (i - first_operand) % 2
            result.depth = max(result.depth, operand.depth + (opcode.role not in (CALL, LOAD_GLOBAL)))
            result.weight = min(result.weight + operand.weight, MAX_WEIGHT)
            result.shallow_weight = min(
                result.shallow_weight + (1 if is_dict_value else operand.shallow_weight), MAX_WEIGHT
            )
            if opcode.traversal != STATE and not is_dict_value:
                result.entry_count = min(result.entry_count + operand.entry_count + 1, MAX_WEIGHT)
            # A reference to a shared container costs nothing until the loader traverses it.
            if opcode.traversal != NOTHING and not is_dict_value:
                self.add_cost(operand.shallow_weight if opcode.traversal == STATE else operand.weight)
                if self.checks_limits and operand.is_stale:
                    raise UnpicklingError(
                        f"byte {start} of the pickle reads a container that grew inside another, which requires "
                        "weights_only=False"
                    )
            if opcode.role == CALL or opcode.traversal == STATE:
                self.add_copy_count(operand.entry_count)
            if self.stack[i] and opcode.role != CALL and opcode.traversal != STATE and not is_dict_value:
                result.is_stale |= operand.is_stale
                self.edges.push_back(Edge(result_index, operand.last_edge))
                operand.last_edge = self.edges.size() - 1
        if self.checks_limits and result.depth > MAX_NESTING:
            raise UnpicklingError(f"the pickle's containers are nested more than {<int>MAX_NESTING} deep")
        if opcode.role == MUTATE:
            self.stack.resize(base_height + 1)
            result.last_edge = self.items[result_index].last_edge  # it may be its own operand
            self.items[result_index] = result
            if opcode.traversal != STATE:
                self.mark_containers_stale(result_index)
        else:
            self.stack.resize(base_height)
            self.stack.push_back(result_index)
            self.items.push_back(result)
        return 0

    cdef int store_memo(self, const Opcode* opcode, Index index) except -1:
        if opcode.width == 0 and opcode.line_count == 0:
            index = self.memo_count
        if self.stack.empty() or not 0 <= index <= len(self.data):
            raise UnpicklingError(f"the pickle is corrupt: it stores to the memo index {index} at byte {self.offset}")
        self.memo.resize(max(<Index>self.memo.size(), index + 1), -1)
        self.memo_count += self.memo[index] < 0
        self.memo[index] = self.stack.back()
        return 0

    cdef int scan_opcodes(self) except -1:
        cdef const Opcode* opcode
        cdef unsigned char opcode_byte
        cdef Index argument, start, top_item_index
        cdef bint is_frame
        self.items.push_back(Item(0, 1, 1, 0, 0, -1, CREATE, False, False, False, -1, 0))  # every small scalar
        while self.offset < len(self.data):
            start, opcode_byte = self.offset, self.data[self.offset]
            opcode = &opcodes[opcode_byte]
            self.offset += 1
            if opcode.role == UNKNOWN:
                raise UnpicklingError(f"the pickle is corrupt: byte {start} is the unknown opcode {opcode_byte:#04x}")
            argument = self.read_argument(opcode)
            is_frame = opcode.role == IGNORE and opcode.width == 8
            # The loader would discard the rest of the frame, and so run other opcodes than were scanned.
            if start < self.frame_end and (is_frame or self.offset > self.frame_end):
                raise UnpicklingError(f"the pickle is corrupt: the opcode at byte {start} extends past its frame")
            if opcode.role == STOP:
                return 0
            elif opcode.role == PUSH_MARK:
                self.marks.push_back(self.stack.size())
            elif opcode.role == POP:
                self.stack.resize(self.pop_operands(opcode))
            elif opcode.role == DUPLICATE:
                top_item_index = self.stack[self.pop_operands(opcode)]
                self.stack.push_back(top_item_index)
            elif opcode.role == MEMO_PUT:
                self.store_memo(opcode, argument)
            elif opcode.role == MEMO_GET:
                if not 0 <= argument < <Index>self.memo.size() or self.memo[argument] < 0:
                    raise UnpicklingError(f"the pickle is corrupt: byte {start} reads the unset memo index {argument}")
                self.stack.push_back(self.memo[argument])
            elif opcode.is_scalar and not (
                opcode.has_length_prefix and (argument >= 8 or opcode_byte == SHORT_BINUNICODE)
            ):
                self.stack.push_back(0)
            elif opcode.role != IGNORE:
                self.build_item(opcode, start, argument if opcode.has_length_prefix else 0)
            elif is_frame:
                if <size_t>argument > <size_t>(len(self.data) - self.offset):
                    raise EOFError
                self.frame_end = self.offset + argument
                self.frame_ranges.append((start, self.offset))
        raise EOFError


def scan_pickle(data: bytes, checks_limits: bool) -> tuple[int, list[GlobalUse], list[tuple[int, int]]]:
    """Check the pickle at the start of `data`, and with `checks_limits` also its nesting and its cost to load.

    Return its length, its globals in the order of lookup, and the byte range of each FRAME opcode.
    Raise EOFError if `data` ends before the pickle does.
    """
    cdef Scanner scanner = Scanner()
    scanner.data, scanner.checks_limits = data, checks_limits
    scanner.global_uses, scanner.frame_ranges = [], []
    scanner.scan_opcodes()
    return scanner.offset, scanner.global_uses, scanner.frame_ranges
