"""Runs segments, branches and loops in one call. It takes the GIL only to get memory and to call Python.

A program is a tree of statements over two numbered sets of registers: values, which refer to tensors, and
symbols. backends/cpu/linker.py writes it.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .executor cimport STAGED_BYTES, ArenaLease, Binding, Executor, Job, poll_signals, start_job
from .formulas cimport Formulas
from .kernel cimport Frame, Place, zeroed
from .memory cimport CHECKED, Memory
from .platform cimport IEEE_MODE, atomic_read, get_float_mode, set_float_mode
from .small_loops cimport Machine, Registers
from .tensors cimport MAX_RANK, Heap, Tensor, set_shape, shape_of, type_code

from array import array
from itertools import pairwise

import numpy as np

cdef enum:
    ITERATIONS_PER_POLL = 16  # The clock costs as much as a small kernel.


class Stopped(Exception):
    """The run was cancelled."""


cdef object numbers(given):
    return array("i", given)


@cython.final
cdef class Table:
    """What one statement has worked out from its symbols. It stands until one of them changes."""

    cdef Py_ssize_t[::1] sizes
    cdef bint is_filled
    cdef Binding binding
    cdef Frame frame
    cdef Registers registers


@cython.final
cdef class Run:
    """The state of one run. A later one uses it again, unless this one fails."""

    cdef Tensor** values
    cdef Tensor** moving
    cdef Py_ssize_t[::1] symbols
    cdef PyObject** tables
    cdef list owned_tables, dtypes, raised, slots
    cdef const int[::1] types
    cdef frozenset leaving
    cdef Heap heap
    cdef ArenaLease lease
    cdef Memory arena
    cdef Py_ssize_t arena_used, iterations
    cdef tuple seed
    cdef PyObject* statement  # The one in hand.
    cdef Job job

    def __dealloc__(self):
        PyMem_Free(self.values)
        PyMem_Free(self.moving)
        PyMem_Free(self.tables)

    cdef inline bint load(self, Table table, Formulas formulas, const int[::1] symbols) noexcept nogil:
        """Put symbols into a table, and say whether it must be filled again."""
        cdef bint stale = not table.is_filled
        cdef Py_ssize_t k
        for k in range(symbols.shape[0]):
            stale |= table.sizes[formulas.first_symbol + k] != self.symbols[symbols[k]]
            table.sizes[formulas.first_symbol + k] = self.symbols[symbols[k]]
        table.is_filled = True
        return stale

    cdef inline Py_ssize_t integer(self, int register) noexcept nogil:
        return (<Memory>self.values[register].memory).i64[0]

    cdef inline bint truth(self, int register) noexcept nogil:
        return (<Memory>self.values[register].memory).u8[0] != 0

    cdef inline int define(self, int register, Tensor* like, bint lasts) except -1 nogil:
        """Give a register a new tensor. A large one that `lasts` is an array, and so is never copied out."""
        if CHECKED or (lasts and like.bytes > STAGED_BYTES):
            return self.define_as_array(register, like)
        return self.define_on_heap(register, like)

    cdef inline int define_on_heap(self, int register, Tensor* like) except -1 nogil:
        self.values[register] = self.heap.new_tensor(like.bytes)
        set_shape(self.values[register], like.shape, like.rank)
        return 0

    cdef int define_as_array(self, int register, Tensor* like) except -1 with gil:
        dtype, leaves = self.dtypes[register], register in self.leaving
        self.values[register] = self.heap.new_array(like, dtype, self.types[register], leaves)
        return 0

    cdef int grow_arena(self, Py_ssize_t size) except -1 with gil:
        if self.arena is not None:
            self.lease.put_aside(self.arena)
        self.arena = None
        self.arena = self.lease.take(size)
        return 0

    cdef int place_slots_apart(self, Executor executor, Table table) except -1 with gil:
        self.slots = executor.place_slots_apart(table.frame, table.binding, &self.job)
        return 0

    cdef int stop(self) except -1 with gil:
        raise self.raised.pop() if self.raised else Stopped()


cdef class Statement:
    cdef Py_ssize_t number  # Of its table.

    cdef Table new_table(self):
        return None

    cdef int run(self, Run run) except -1 nogil:
        return 0


@cython.final
cdef class Block:
    """Statements that run in turn."""

    cdef tuple statements
    cdef PyObject** pointers
    cdef Py_ssize_t count

    def __init__(self, statements):
        self.statements, self.count = tuple(statements), len(statements)
        self.pointers = <PyObject**>zeroed(self.count, sizeof(PyObject*))
        for i, statement in enumerate(self.statements):
            self.pointers[i] = <PyObject*><Statement?>statement

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    cdef int run(self, Run run) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.count):
            run.statement = self.pointers[i]
            (<Statement>self.pointers[i]).run(run)
        return 0


@cython.final
cdef class Move(Statement):
    """Each target comes to refer to its source's tensor, all at once, and the `spent` registers let go."""

    cdef const int[::1] sources, targets, spent

    def __init__(self, sources, targets, spent):
        self.sources, self.targets, self.spent = numbers(sources), numbers(targets), numbers(spent)

    cdef int run(self, Run run) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.sources.shape[0]):
            run.moving[k] = run.values[self.sources[k]]
            run.moving[k].references += 1
        for k in range(self.spent.shape[0]):
            run.heap.release(run.values[self.spent[k]])
        for k in range(self.sources.shape[0]):
            run.values[self.targets[k]] = run.moving[k]
        return 0


@cython.final
cdef class Check(Statement):
    """Reads new symbols off shapes, and tests the guards and limits that they decide."""

    cdef const int[::1] learnt, values, axes, symbols
    cdef Formulas formulas

    def __init__(self, Formulas formulas not None, symbols, *, learnt, values, axes):
        self.formulas, self.symbols = formulas, numbers(symbols)
        self.learnt, self.values, self.axes = numbers(learnt), numbers(values), numbers(axes)

    cdef Table new_table(self):
        cdef Table table = Table()
        table.sizes = self.formulas.new_table()
        return table

    cdef int run(self, Run run) except -1 nogil:
        cdef PyObject* table = run.tables[self.number]
        cdef Py_ssize_t k
        for k in range(self.learnt.shape[0]):
            run.symbols[self.learnt[k]] = run.values[self.values[k]].shape[self.axes[k]]
        if run.load(<Table>table, self.formulas, self.symbols):
            self.formulas.evaluate((<Table>table).sizes)
        return 0


cdef int raise_misfit(Py_ssize_t found, Py_ssize_t expected) except -1 with gil:
    raise ValueError(f"a buffer has {found} bytes, not {expected}")


@cython.final
cdef class Segment(Statement):
    """Runs an executor's kernels."""

    cdef Executor executor
    cdef const int[::1] symbols, reads, writes, takes, copies, resizes
    cdef bint repeats

    def __init__(self, Executor executor not None, symbols, *, reads, writes, takeovers, bint repeats):
        """`takeovers` gives some outputs a register that is spent, a kernel, and whether the shapes differ.

        If nothing else refers to that register's tensor, it becomes the output, and the kernel is skipped.
        A segment `repeats` inside a loop.
        """
        if (len(reads), len(writes)) != (executor.inputs, executor.arrays - executor.inputs):
            raise ValueError("the registers do not fit this executor")
        if any([end - start > MAX_RANK for start, end in pairwise(executor.shape_starts)]):
            raise ValueError(f"an array has at most {<int>MAX_RANK} axes")
        self.executor, self.repeats = executor, repeats
        self.symbols, self.reads, self.writes = numbers(symbols), numbers(reads), numbers(writes)
        rows = [takeovers.get(j, (-1, -1, False)) for j in range(len(writes))]
        self.takes, self.copies, self.resizes = [numbers([row[k] for row in rows]) for k in range(3)]

    cdef Table new_table(self):
        cdef Table table = Table()
        table.binding, table.frame = self.executor.new_binding(), self.executor.new_frame()
        table.sizes = table.binding.sizes
        table.frame.sizes = table.binding.sizes
        return table

    cdef int run(self, Run run) except -1 nogil:
        return self.run_with(run, <Table>run.tables[self.number])

    cdef inline int run_with(self, Run run, Table table) except -1 nogil:
        cdef Py_ssize_t k, size
        cdef Tensor* tensor
        if run.load(table, self.executor.formulas, self.symbols):
            self.executor.fill(table.binding, table.frame)
        for k in range(self.reads.shape[0]):
            tensor, size = run.values[self.reads[k]], table.sizes[self.executor.buffer_bytes[k]]
            if tensor.bytes != size:
                raise_misfit(tensor.bytes, size)
            table.frame.buffers[k] = Place(tensor.memory, 0)
        for k in range(self.writes.shape[0]):
            self.define(run, table, k)
            table.frame.buffers[self.executor.inputs + k] = Place(run.values[self.writes[k]].memory, 0)
        size = table.binding.arena_bytes
        run.arena_used = max(run.arena_used, size)
        if CHECKED:
            run.place_slots_apart(self.executor, table)
        else:
            if size > run.arena.size:
                run.grow_arena(size + size // 4 if self.repeats else size)
            self.executor.place_slots(table.frame, table.binding, run.arena, &run.job)
        self.executor.run_kernels(table.binding, table.frame, &run.job, NULL)
        return run.stop() if run.job.stopped else 0

    cdef inline bint takes_over(self, Run run, Py_ssize_t output, const Tensor* like) noexcept nogil:
        cdef Tensor* tensor = run.values[self.takes[output]]
        if tensor.references > 1 or not tensor.writable:
            return False
        # An array keeps its shape, and the heap's memory has room to grow.
        if self.resizes[output] and (tensor.size_class == 0 or like.bytes > (<Memory>tensor.memory).size):
            return False
        tensor.references, tensor.bytes, tensor.has_array = 2, like.bytes, tensor.size_class == 0
        set_shape(tensor, like.shape, like.rank)
        run.values[self.writes[output]] = tensor
        return True

    cdef inline int define(self, Run run, Table table, Py_ssize_t output) except -1 nogil:
        cdef Py_ssize_t axis, first = self.executor.shape_starts[output]
        cdef Tensor like
        like.bytes = table.sizes[self.executor.buffer_bytes[self.executor.inputs + output]]
        like.rank = self.executor.shape_starts[output + 1] - first
        for axis in range(like.rank):
            like.shape[axis] = table.sizes[self.executor.shapes[first + axis]]
        cdef bint lasts = not self.repeats
        if self.takes[output] >= 0:
            table.binding.skipped[self.copies[output]] = self.takes_over(run, output, &like)
            if table.binding.skipped[self.copies[output]]:
                return 0
            # This copy of a caller's array is likely to be updated in place until the loop ends.
            lasts |= not (self.resizes[output] or run.values[self.takes[output]].writable)
        return run.define(self.writes[output], &like, lasts)


@cython.final
cdef class Python(Statement):
    """Calls `function(arrays, the values of symbols, seed)`. The seed gets the `counters` of the loops.

    If there are no symbols, `no_symbols` takes the place of their values.
    """

    cdef object function, no_symbols
    cdef const int[::1] symbols, counters, reads, writes

    def __init__(self, function, symbols, *, no_symbols, counters, reads, writes):
        self.function, self.symbols, self.counters = function, numbers(symbols), numbers(counters)
        self.no_symbols, self.reads, self.writes = no_symbols, numbers(reads), numbers(writes)

    cdef int run(self, Run run) except -1 nogil:
        self.call(run)
        set_float_mode(IEEE_MODE)
        return run.stop() if atomic_read(run.job.cancelled) else 0

    cdef int call(self, Run run) except -1 with gil:
        cdef Py_ssize_t k
        cdef list arrays = [], symbols = [], seed = list(run.seed)
        for k in range(self.reads.shape[0]):
            arrays.append(run.heap.hand_over(run.values[self.reads[k]], run.dtypes[self.reads[k]]))
        for k in range(self.symbols.shape[0]):
            symbols.append(run.symbols[self.symbols[k]])
        for k in range(self.counters.shape[0]):
            seed.append(run.symbols[self.counters[k]])
        results = self.function(arrays, symbols or self.no_symbols, tuple(seed))
        for k in range(self.writes.shape[0]):
            run.values[self.writes[k]] = run.heap.receive(results[k], run.types[self.writes[k]])
        return 0


@cython.final
cdef class Measure(Statement):
    """Turns an integer into a carrier of that size. `otherwise` reports one that is no size."""

    cdef int size, carrier
    cdef Py_ssize_t most
    cdef Python otherwise

    def __init__(self, int size, int carrier, *, Py_ssize_t most, Python otherwise not None):
        self.size, self.carrier, self.most, self.otherwise = size, carrier, most, otherwise

    cdef int run(self, Run run) except -1 nogil:
        cdef Tensor like
        like.bytes, like.rank, like.shape[0], like.shape[1] = 0, 2, run.integer(self.size), 0
        if 0 <= like.shape[0] <= self.most:
            return run.define(self.carrier, &like, False)
        return self.otherwise.run(run)


@cython.final
cdef class Branch(Statement):
    cdef int condition
    cdef Block then, otherwise

    def __init__(self, int condition, Block then not None, Block otherwise not None):
        self.condition, self.then, self.otherwise = condition, then, otherwise

    cdef int run(self, Run run) except -1 nogil:
        return self.then.run(run) if run.truth(self.condition) else self.otherwise.run(run)


@cython.final
cdef class Loop(Statement):
    """Runs its body at most `count` times, while `condition` holds. The body sets that register anew."""

    cdef int count, condition, iteration, counter
    cdef Block body, if_never

    def __init__(
        self, Block body not None, Block if_never not None, *, int count, int condition, int iteration,
        int counter,
    ):
        """The value `iteration` and the symbol `counter` both get the number of each iteration."""
        self.body, self.if_never = body, if_never
        self.count, self.condition, self.iteration, self.counter = count, condition, iteration, counter

    cdef int run(self, Run run) except -1 nogil:
        cdef Py_ssize_t count = run.integer(self.count), i = 0
        cdef bint go_on, backwards = run.job.backwards
        cdef Tensor like
        like.bytes, like.rank = 8, 0
        while True:
            go_on = run.truth(self.condition)
            run.heap.release(run.values[self.condition])
            if not go_on or i >= count:
                run.job.backwards = backwards
                return 0 if i else self.if_never.run(run)
            run.define(self.iteration, &like, False)
            (<Memory>run.values[self.iteration].memory).i64[0] = run.symbols[self.counter] = i
            run.job.backwards = i % 2
            self.body.run(run)
            i, run.iterations = i + 1, run.iterations + 1
            if run.iterations % ITERATIONS_PER_POLL == 0:
                poll_signals(&run.job)
                if run.job.stopped or atomic_read(run.job.cancelled):
                    run.stop()


@cython.final
cdef class Stack(Statement):
    """Adds an iteration's `row` to `rows`."""

    cdef int row, rows, counter, count
    cdef Py_ssize_t max_bytes
    cdef bint repeats
    cdef object check

    def __init__(
        self, int row, int rows, *, int counter, int count, Py_ssize_t max_bytes, check, bint repeats
    ):
        """`count` is the register with the number of rows, or -1 if the loop may stop early.

        `check(rows, shape of the first, shape of this one)` raises, for too many bytes or unequal shapes.
        """
        self.row, self.rows, self.counter, self.count = row, rows, counter, count
        self.max_bytes, self.check, self.repeats = max_bytes, check, repeats

    cdef int run(self, Run run) except -1 nogil:
        cdef Py_ssize_t i = run.symbols[self.counter], axis
        cdef Py_ssize_t needed = i + 1 if self.count < 0 else run.integer(self.count)
        cdef Tensor* row = run.values[self.row]
        cdef Tensor* rows = run.values[self.rows]
        cdef Tensor like
        if i:
            for axis in range(row.rank):
                if row.shape[axis] != rows.shape[1 + axis]:
                    self.refuse(needed, rows, row)
        if i == 0 or self.count < 0:
            if row.rank == MAX_RANK or (row.bytes and needed > self.max_bytes // row.bytes):
                self.refuse(needed, NULL, row)
            if i == 0:
                like.bytes, like.rank, like.shape[0] = needed * row.bytes, 1 + row.rank, needed
                for axis in range(row.rank):
                    like.shape[1 + axis] = row.shape[axis]
                if self.count < 0:
                    run.define_on_heap(self.rows, &like)
                else:
                    run.define(self.rows, &like, not self.repeats)
            else:
                self.lengthen(run, rows, row.bytes)
            rows = run.values[self.rows]
        memcpy((<Memory>rows.memory).start + i * row.bytes, (<Memory>row.memory).start, row.bytes)
        return 0

    cdef int lengthen(self, Run run, Tensor* rows, Py_ssize_t more) except -1 nogil:
        """The heap's sizes double, so that all the copies together take no longer than the last."""
        cdef Tensor* longer = rows
        if rows.bytes + more > (<Memory>rows.memory).size:
            longer = run.values[self.rows] = run.heap.new_tensor(rows.bytes + more)
            set_shape(longer, rows.shape, rows.rank)
            memcpy((<Memory>longer.memory).start, (<Memory>rows.memory).start, rows.bytes)
            run.heap.release(rows)
        else:
            longer.bytes += more
        longer.shape[0] += 1
        return 0

    cdef int refuse(self, Py_ssize_t needed, Tensor* rows, Tensor* row) except -1 with gil:
        self.check(needed, shape_of(rows)[1:] if rows else shape_of(row), shape_of(row))
        raise ValueError(f"an array has at most {<int>MAX_RANK} axes")


cdef object matrix(rows, Py_ssize_t width):
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.intp).reshape(-1, width)


@cython.final
cdef class SmallLoop(Statement):
    """A whole loop, which a machine runs. Each row of its settings starts with a value's register."""

    cdef Machine machine
    cdef int count, condition
    cdef const Py_ssize_t[:, ::1] loads, stacks, tables, stores
    cdef bint repeats
    cdef object check

    def __init__(
        self, Machine machine not None, *, int count, int condition, loads, stacks, tables, stores, check,
        bint repeats,
    ):
        """`loads` and `stores` have an offset among the machine's registers.

        `stacks` have the bytes of a row, the most rows, and a row's rank and shape. `check(stack, rows)`
        raises for more. `tables` have an offset for their first size, and whether they are written.
        """
        if len(stacks) + len(tables) != machine.tables or any([row[3] >= MAX_RANK for row in stacks]):
            raise ValueError("the arrays do not fit this machine")
        self.machine, self.count, self.condition = machine, count, condition
        self.loads, self.stacks = matrix(loads, 2), matrix(stacks, 4 + MAX_RANK)
        self.tables, self.stores = matrix(tables, 3), matrix(stores, 2)
        self.check, self.repeats = check, repeats

    cdef Table new_table(self):
        cdef Table table = Table()
        table.registers = self.machine.new_registers()
        return table

    cdef int run(self, Run run) except -1 nogil:
        return self.run_with(run, (<Table>run.tables[self.number]).registers)

    cdef inline int run_with(self, Run run, Registers registers) except -1 nogil:
        cdef Py_ssize_t k, rows = max(run.integer(self.count), 0) if run.truth(self.condition) else 0
        cdef Tensor* tensor
        cdef Tensor like
        for k in range(self.loads.shape[0]):
            tensor = run.values[self.loads[k, 0]]
            memcpy(registers.memory.start + self.loads[k, 1], (<Memory>tensor.memory).start, tensor.bytes)
        for k in range(self.stacks.shape[0]):
            if rows > self.stacks[k, 2]:
                self.refuse(k, rows)
            like.bytes, like.rank, like.shape[0] = rows * self.stacks[k, 1], 1 + self.stacks[k, 3], rows
            memcpy(&like.shape[1], &self.stacks[k, 4], self.stacks[k, 3] * sizeof(Py_ssize_t))
            run.define(self.stacks[k, 0], &like, not self.repeats)
            registers.tables[1 + k] = run.values[self.stacks[k, 0]].memory
        for k in range(self.tables.shape[0]):
            tensor = self.own(run, self.tables[k, 0]) if self.tables[k, 2] else run.values[self.tables[k, 0]]
            registers.tables[1 + self.stacks.shape[0] + k] = tensor.memory
            registers.memory.i64[self.tables[k, 1] // 8] = tensor.shape[0]
        if self.machine.run(registers, &run.job):
            run.stop()
        for k in range(self.stores.shape[0]):
            tensor = self.own(run, self.stores[k, 0])
            memcpy((<Memory>tensor.memory).start, registers.memory.start + self.stores[k, 1], tensor.bytes)
        return 0

    cdef Tensor* own(self, Run run, int register) except NULL nogil:
        """The register's tensor, which is copied first unless it may be overwritten."""
        cdef Tensor* old = run.values[register]
        if old.references == 1 and old.writable:
            old.has_array = old.size_class == 0
            return old
        run.define(register, old, not (self.repeats and old.writable))
        memcpy((<Memory>run.values[register].memory).start, (<Memory>old.memory).start, old.bytes)
        run.heap.release(old)
        return run.values[register]

    cdef int refuse(self, Py_ssize_t stack, Py_ssize_t rows) except -1 with gil:
        self.check(stack, rows)
        raise MemoryError(f"a loop cannot stack {rows} rows")


@cython.final
cdef class Program:
    """It can be run from any number of threads."""

    cdef Block block
    cdef list statements, dtypes, symbols, arguments, results, idle_runs
    cdef dict constants
    cdef frozenset leaving
    cdef const int[::1] types
    cdef Py_ssize_t symbol_count
    cdef ArenaLease lease
    cdef object explain

    def __init__(
        self, Block block not None, statements, *, dtypes, symbols, Py_ssize_t symbol_count, arguments,
        constants, results, leaving, explain,
    ):
        """`statements` lists all in the block, at any depth. There is a value for each of `dtypes`.

        `symbols` names the first registers of their kind, which the caller sets. The block leaves
        references in `results` and `constants` only. The values in `leaving` are likely to become results.
        `explain(statement, error)` gives the error to raise.
        """
        cdef Statement statement
        self.block, self.statements, self.explain = block, list(statements), explain
        self.leaving = frozenset(leaving)
        self.dtypes, self.symbols, self.symbol_count = list(dtypes), list(symbols), symbol_count
        self.arguments, self.constants, self.results = list(arguments), dict(constants), list(results)
        codes = {dtype: type_code(dtype) for dtype in set(dtypes)}
        self.types, self.idle_runs, self.lease = numbers([codes[dtype] for dtype in dtypes]), [], ArenaLease()
        for number, statement in enumerate(self.statements):
            statement.number = number

    cdef Run new_run(self):
        cdef Run run = Run()
        cdef Statement statement
        cdef Py_ssize_t i
        run.dtypes, run.types, run.heap, run.lease = self.dtypes, self.types, Heap(), self.lease
        run.leaving = self.leaving
        run.values = <Tensor**>zeroed(len(self.dtypes), sizeof(Tensor*))
        run.moving = <Tensor**>zeroed(len(self.dtypes), sizeof(Tensor*))
        run.symbols, run.raised = array("l", [0] * self.symbol_count), []
        run.owned_tables = [statement.new_table() for statement in self.statements]
        run.tables = <PyObject**>zeroed(len(self.statements), sizeof(PyObject*))
        for i, table in enumerate(run.owned_tables):
            run.tables[i] = <PyObject*>table
        for i, constant in self.constants.items():
            run.values[i] = run.heap.wrap(constant, self.types[i], False)
        return run

    def run(self, arrays, symbols, tuple seed not None, donated=(), Py_ssize_t[::1] cancelled=None):
        """The results, which may be the arrays or the constants. `donated` numbers arrays to overwrite."""
        if len(arrays) != len(self.arguments):
            raise ValueError("the arrays do not fit this program")
        cdef Run run = self.idle_runs.pop() if self.idle_runs else self.new_run()
        cdef Py_ssize_t i, register
        for i, name in enumerate(self.symbols):
            run.symbols[i] = symbols[name]
        for i, register in enumerate(self.arguments):
            if i in donated:
                run.values[register] = run.heap.wrap(arrays[i], self.types[register], True)
            else:
                run.values[register] = run.heap.receive(arrays[i], self.types[register])
        run.seed, run.arena_used, run.arena = seed, 0, self.lease.take(0)
        start_job(&run.job, run.raised, NULL if cancelled is None else &cancelled[0])
        cdef uint64_t mode = get_float_mode()
        try:
            with nogil:
                set_float_mode(IEEE_MODE)
                self.block.run(run)
        except Exception as error:
            explained = self.explain(<object>run.statement, error)
            if explained is error:
                raise
            raise explained from None
        finally:
            set_float_mode(mode)
        self.lease.give_back(run.arena, run.arena_used)
        run.arena = run.slots = None
        results = [run.heap.hand_over(run.values[i], self.dtypes[i]) for i in self.results]
        for register in self.results:
            run.heap.release(run.values[register])
        run.heap.tidy()
        self.idle_runs.append(run)
        return results
