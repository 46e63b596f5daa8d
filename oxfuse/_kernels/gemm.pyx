"""Matrix multiplication with an epilogue. Threads split the results, never k."""

from cpython.object cimport PyObject

from .kernel cimport MAX_OPERANDS, Size, threads_for
from .loops cimport fill, first_item
from .memory cimport address, ceiling
from .microkernels cimport MAX_STREAMS, PANEL_BYTES, TO_FLOAT

cdef enum:
    # A block's rows share each part of the right operand, and their sums stay in cache meanwhile.
    MAX_ROWS = 192
    MAX_TABLE_ENTRIES = 16384
    # A block's panels stay in the second-level cache, and the sums of a few of its rows in the first.
    MAX_PANELS = 16
    RIGHT_BYTES = 160 * 1024
    TILE_BYTES = 12 * 1024
    # Sums that go straight to their destination need no room, and taller tiles take fewer calls.
    DIRECT_TILE_BYTES = 48 * 1024
    STREAMING_ROWS = 12
    # Every processor with a tile unit has 2 MB there, and wide blocks gather their rows less often.
    # A single row reads each panel once, and needs none to stay.
    WIDE_RIGHT_BYTES = 640 * 1024


cdef Py_ssize_t block_rows(
    Py_ssize_t rows, Py_ssize_t most, Py_ssize_t mr, Py_ssize_t others, Py_ssize_t threads,
    Py_ssize_t overhead,
) noexcept nogil:
    """The block height that lets the last thread finish first. Each block of rows has `others` tasks."""
    cdef Py_ssize_t fewest = ceiling(rows, most), best = 0, blocks, height
    cdef double time, best_time = 0
    for blocks in range(fewest, fewest + 2 * threads - 1):
        height = min(round_up(ceiling(rows, blocks), mr), rows)
        time = <double>ceiling(others * ceiling(rows, height), threads) * (height + overhead)
        if best == 0 or time < best_time:
            best, best_time = height, time
    return best


cdef inline void find_streams(Panel* panel, const Region* region, Py_ssize_t col, int count) noexcept nogil:
    """Of the epilogue's `count` operands, those that have a dense row for each row of results."""
    cdef int k
    panel.stream_count = 0
    for k in range(count):
        if region.memory[k].row and 0 < region.memory[k].step <= 8 and panel.stream_count < MAX_STREAMS:
            panel.streams[panel.stream_count] = moved(region.memory[k], region.row, region.col + col)
            panel.stream_count += 1


cdef class GemmKernel(Kernel):
    """A task is a block of rows and panels. Its sums pass through the post-ops, and then the epilogue."""

    def __init__(
        self, LoopNest nest not None, MacroKernel macro not None, *, Size taps not None, Size depth not None,
        Size right_row not None, bint packed, post_ops, destination, Bytecode epilogue not None,
        Decoder decoder=None,
    ):
        """The nest's operands are the left, the right and then the epilogue's.

        A sum has `taps` times `depth` terms, and `right_row` is the right operand's stride along them.
        A post-op names an operand of the epilogue, which has dense rows or is one number.
        Results go straight to the epilogue's operand `destination`, unless that is None.
        A `decoder` takes the place of the right operand.
        """
        if len(post_ops) > MAX_POST_OPS:
            raise ValueError(f"a GEMM takes at most {<int>MAX_POST_OPS} post-ops, not {len(post_ops)}")
        self.nest, self.macro, self.epilogue, self.packed = nest, macro, epilogue, packed
        self.decoder = decoder
        self.taps, self.depth, self.right_row = taps.index, depth.index, right_row.index
        self.post_op_count, self.destination = len(post_ops), -1 if destination is None else destination
        for i, post_op in enumerate(post_ops):
            self.post_op_kinds[i], self.post_op_operands[i] = post_op.kind, post_op.operand

    cdef Py_ssize_t padding_bytes(self, Frame frame) noexcept nogil:
        """The scratch memory that `find_rows` needs."""
        return 0

    cdef void find_rows(
        self, Frame frame, Tile left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel, Tile padding
    ) noexcept nogil:
        """Fill in the panel's indirection table."""
        point_at_rows(panel, moved(left, row, 0), self.macro.size)

    cdef Py_ssize_t block_cols(self, Extent extent, Py_ssize_t terms, Py_ssize_t threads) noexcept nogil:
        """Shallow panels go several to a block, so that results leave in long rows."""
        cdef Py_ssize_t panels = ceiling(extent.cols, self.macro.width), most = MAX_PANELS
        cdef Py_ssize_t room = WIDE_RIGHT_BYTES if self.macro.unit or extent.rows == 1 else RIGHT_BYTES
        # A few rows are one tile, and so use each panel once, wherever it lies.
        cdef bint streams = self.decoder is not None and extent.rows <= STREAMING_ROWS
        if not (self.packed or self.macro.by_channel or streams):
            return self.macro.width
        if not streams:
            most = min(most, room // (max(terms, 1) * PANEL_BYTES))
        if threads > 1:
            most = min(most, extent.outer * ceiling(extent.rows, PACK_ROWS) * panels // (2 * threads))
        return ceiling(panels, ceiling(panels, max(most, 1))) * self.macro.width

    cdef Py_ssize_t tile_rows(self, const Partition* partition) noexcept nogil:
        """The rows that are finished together. One deep panel is used by all of a block's rows in turn."""
        cdef Py_ssize_t mr = self.macro.micro.mr
        if self.macro.unit and self.packed:
            return min(mr, partition.rows)
        if partition.cols == self.macro.width or self.decoder is not None:
            return partition.rows
        cdef Py_ssize_t room = TILE_BYTES if self.destination < 0 else DIRECT_TILE_BYTES
        return min(max(room // (partition.cols * self.macro.size * mr), 1) * mr, partition.rows)

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Py_ssize_t taps = frame.sizes[self.taps], terms = taps * frame.sizes[self.depth]
        cdef Py_ssize_t mr = self.macro.micro.mr
        cdef Partition partition = Partition(0, 1, 0, 0, 0)
        if extent.outer == 0 or extent.rows == 0 or extent.cols == 0:
            return partition
        cdef double cycles = <double>terms * self.macro.size / BYTES_PER_CYCLE + self.epilogue.cycles
        partition.threads = threads_for(cycles * extent.outer * (extent.rows + 1) * extent.cols, threads)
        partition.cols = self.block_cols(extent, terms, partition.threads)
        cdef Py_ssize_t others = extent.outer * ceiling(extent.cols, partition.cols)
        cdef Py_ssize_t most = max(min(MAX_TABLE_ENTRIES // max(taps, 1), <Py_ssize_t>MAX_ROWS), mr)
        partition.rows = block_rows(
            extent.rows, most, mr, others, partition.threads, FETCH_ROWS if self.packed else PACK_ROWS
        )
        partition.tasks = others * ceiling(extent.rows, partition.rows)
        partition.scratch = (
            self.post_op_count * PANEL_BYTES + table_bytes(partition.rows * taps) + self.padding_bytes(frame)
            + self.tile_rows(&partition) * partition.cols * self.macro.size
            + self.macro.gathered_bytes(self.tile_rows(&partition), terms)
        )
        partition.scratch += max(
            self.macro.scratch(partition.rows, terms, self.packed), self.epilogue.scratch(partition.cols)
        )
        return partition

    cdef void repeat_scalars(self, PostOp* post_ops, const Tile* memory, Tile scratch) noexcept nogil:
        """A micro-kernel loads whole vectors, so an operand that is one number gets a row of its own."""
        cdef Py_ssize_t size = self.macro.size
        cdef Tile operand, row
        cdef int i
        for i in range(self.post_op_count):
            operand, row = memory[self.post_op_operands[i]], part_of(scratch, i * PANEL_BYTES)
            post_ops[i] = PostOp(self.post_op_kinds[i], address_of_bytes(row, PANEL_BYTES), operand.row)
            if self.post_op_kinds[i] != TO_FLOAT and operand.step == 0:
                fill(row, first_item(operand, size), size, self.macro.width)

    cdef Store store_at(
        self, PostOp* post_ops, const Region* region, Py_ssize_t col, Py_ssize_t cols
    ) noexcept nogil:
        """For the panel that starts `col` columns into a region."""
        cdef Tile tile
        cdef int i
        for i in range(self.post_op_count):
            tile = moved(region.memory[self.post_op_operands[i]], region.row, region.col + col)
            if tile.step and self.post_op_kinds[i] != TO_FLOAT:
                post_ops[i].data = address(tile, region.rows, cols, self.macro.size)
        if self.destination < 0:
            tile = moved(region.accumulators, 0, col)
        else:
            tile = moved(region.memory[self.destination], region.row, region.col + col)
        cdef char* results = address(tile, region.rows, cols, self.macro.size)
        return Store(post_ops, self.post_op_count, results, tile.row)

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Py_ssize_t across = ceiling(extent.cols, partition.cols)
        cdef Py_ssize_t down = ceiling(extent.rows, partition.rows)
        cdef Py_ssize_t outer = task // (across * down), size = self.macro.size
        cdef Py_ssize_t width = self.macro.width, height = self.tile_rows(&partition), col
        cdef Tile memory[MAX_OPERANDS]
        cdef PostOp post_ops[MAX_POST_OPS]
        cdef Store store
        cdef Region region
        cdef Panel panel
        self.nest.locate(frame, outer, memory)
        memory[1].row = frame.sizes[self.right_row]
        region.memory = &memory[2]
        region.row, region.col = task // across % down * partition.rows, task % across * partition.cols
        region.cols = min(partition.cols, extent.cols - region.col)
        self.repeat_scalars(post_ops, region.memory, scratch)
        scratch.offset += self.post_op_count * PANEL_BYTES

        panel.taps, panel.depth = frame.sizes[self.taps], frame.sizes[self.depth]
        panel.left = part_of(scratch, 0, 8, partition.rows * 8)
        panel.rows, panel.packed = min(partition.rows, extent.rows - region.row), self.packed
        panel.decoder = NULL if self.decoder is None else <PyObject*>self.decoder
        panel.store = &store if self.post_op_count or self.destination >= 0 else NULL
        scratch.offset += table_bytes(partition.rows * panel.taps)
        self.find_rows(frame, memory[0], outer, region.row, &panel, scratch)
        scratch.offset += self.padding_bytes(frame)
        region.accumulators = sums_at(scratch, region.cols, size)
        scratch.offset += height * partition.cols * size

        # The block's calls share the fetching of the next block's panels.
        cdef Py_ssize_t end = region.row + panel.rows, terms = panel.taps * panel.depth
        cdef Py_ssize_t calls = ceiling(panel.rows, self.macro.micro.mr)
        panel.ahead = (region.cols - 1) // width * terms * PANEL_BYTES
        panel.ahead_step = min(ceiling(PANEL_BYTES, calls), CACHE_LINE // 2) if self.packed else 0
        cdef Tile gathered = scratch
        scratch.offset += self.macro.gathered_bytes(height, terms)
        if self.macro.unit:
            self.macro.unit.enter()
        while region.row < end:
            panel.rows = region.rows = min(height, end - region.row)
            if self.macro.unit:
                self.macro.gather(&panel, gathered)
            col = 0
            while col < region.cols:
                panel.cols, panel.sums = min(width, region.cols - col), moved(region.accumulators, 0, col)
                panel.skip = (region.col + col) * size if self.macro.by_channel else 0
                panel.right, panel.col = moved(memory[1], 0, region.col + col), region.col + col
                find_streams(&panel, &region, col, self.nest.count - 2)
                if panel.store:
                    store = self.store_at(post_ops, &region, col, panel.cols)
                self.macro.multiply(&panel, scratch)
                col += width
            self.epilogue.run(&region, scratch)
            region.row += height
            panel.left = moved(panel.left, height, 0)
            panel.ahead += height // self.macro.micro.mr * panel.ahead_step * terms
        if self.macro.unit:
            self.macro.unit.leave()
