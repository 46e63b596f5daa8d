"""Convolutions and pools, as GEMMs whose left operand is a table of addresses in the image.

This is the indirect convolution of Dukhan (2019). It needs no im2col buffer.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t

from .gemm cimport GemmKernel, point_at
from .kernel cimport Frame, Size, zeroed
from .loops cimport fill
from .memory cimport CACHE_LINE, Memory, Tile, address_of_bytes, part_of, round_up
from .microkernels cimport DEPTHWISE_BYTES, MAX_POOL, Panel


# Each field is the index of a Size.
cdef struct Axis:
    int inputs
    int outputs
    int taps
    int start
    int stride
    int dilation
    int step


@cython.final
cdef class ConvAxis:
    """Tap k of output o reads the input at start + o * stride + k * dilation, or padding if there is none."""

    cdef Axis at

    def __init__(
        self, *, Size inputs not None, Size outputs not None, Size taps not None, Size start not None,
        Size stride not None, Size dilation not None, Size step not None,
    ):
        """`step` counts the bytes from one input to the next."""
        self.at = Axis(
            inputs.index, outputs.index, taps.index, start.index, stride.index, dilation.index, step.index
        )


cdef inline void fill_lowest(floating[::1] out, Py_ssize_t offset, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j, first = offset // sizeof(floating)
    for j in range(count):
        out[first + j] = -INFINITY


@cython.final
cdef class ConvKernel(GemmKernel):
    """The rows of its nest are the output's pixels in order, once for each group."""

    cdef Axis* axes
    cdef int rank
    cdef uint8_t padding

    def __init__(self, nest, macro, *, axes, uint8_t padding=0, **gemm):
        """`axes` are the batch and then the spatial axes. Outside the image, every byte is `padding`."""
        cdef ConvAxis axis
        super().__init__(nest, macro, **gemm)
        self.padding = padding
        self.axes, self.rank = <Axis*>zeroed(len(axes), sizeof(Axis)), len(axes)
        for i, axis in enumerate(axes):
            self.axes[i] = axis.at

    def __dealloc__(self):
        PyMem_Free(self.axes)

    cdef inline Py_ssize_t channels(self, Frame frame) noexcept nogil:
        """The elements of one tap."""
        return frame.sizes[self.nest.cols if self.macro.by_channel else self.depth]

    cdef Py_ssize_t padding_bytes(self, Frame frame) noexcept nogil:
        return round_up(self.channels(frame) * self.macro.size, CACHE_LINE)

    cdef inline bint find_line(
        self, Frame frame, Tile* image, Py_ssize_t output, Py_ssize_t tap
    ) noexcept nogil:
        """Move to a line of the last axis, unless it is padding. `output` and `tap` count the others."""
        cdef Py_ssize_t i, position, outputs, taps
        cdef Axis axis
        for i in range(self.rank - 2, -1, -1):
            axis = self.axes[i]
            outputs, taps = frame.sizes[axis.outputs], frame.sizes[axis.taps]
            position = frame.sizes[axis.start] + output % outputs * frame.sizes[axis.stride]
            position += tap % taps * frame.sizes[axis.dilation]
            if not 0 <= position < frame.sizes[axis.inputs]:
                return False
            image.offset += position * frame.sizes[axis.step]
            output, tap = output // outputs, tap // taps
        return True

    cdef void find_rows(
        self, Frame frame, Tile left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel, Tile padding
    ) noexcept nogil:
        cdef Py_ssize_t pixels = 1, i
        if self.macro.kind != MAX_POOL:
            fill(padding, self.padding, 1, self.padding_bytes(frame))
        elif self.macro.size == 4:
            fill_lowest((<Memory>padding.memory).f32, padding.offset, self.channels(frame))
        else:
            fill_lowest((<Memory>padding.memory).f64, padding.offset, self.channels(frame))
        for i in range(self.rank):
            pixels *= frame.sizes[self.axes[i].outputs]
        row = (outer * frame.sizes[self.nest.rows] + row) % pixels
        if panel.taps:
            self.fill_table((<Memory>panel.left.memory).u64, frame, left, row, panel, padding)

    cdef inline void fill_table(
        self, uint64_t[::1] table, Frame frame, Tile image, Py_ssize_t pixel, const Panel* panel, Tile padding
    ) noexcept nogil:
        cdef Axis last = self.axes[self.rank - 1]
        cdef Py_ssize_t outputs = frame.sizes[last.outputs], line_taps = frame.sizes[last.taps]
        cdef Py_ssize_t start = frame.sizes[last.start], stride = frame.sizes[last.stride]
        cdef Py_ssize_t dilation = frame.sizes[last.dilation], step = frame.sizes[last.step]
        cdef Py_ssize_t size = 1 if self.macro.kind == DEPTHWISE_BYTES else self.macro.size
        cdef Py_ssize_t tap_bytes = self.channels(frame) * size, taps = panel.taps
        cdef Py_ssize_t first = panel.left.offset // 8, end = pixel + panel.rows, count, tap, k, position
        cdef Py_ssize_t at, low, high
        cdef uint64_t outside = <uint64_t>address_of_bytes(padding, tap_bytes)
        cdef size_t reach
        cdef Tile line, inside
        while pixel < end:
            count = min(end - pixel, outputs - pixel % outputs)
            for tap in range(taps // line_taps):
                line = image
                reach = frame.sizes[last.inputs] if self.find_line(frame, &line, pixel // outputs, tap) else 0
                for k in range(line_taps):
                    position = start + pixel % outputs * stride + k * dilation
                    at = first + (tap * line_taps + k) * (panel.left.step // 8)
                    # Padding comes only at the ends, which leaves a loop without a test.
                    low, high = 0, count
                    while low < high and <size_t>(position + low * stride) >= reach:
                        table[at + low], low = outside, low + 1
                    while low < high and <size_t>(position + (high - 1) * stride) >= reach:
                        table[at + high - 1], high = outside, high - 1
                    inside = part_of(line, (position + low * stride) * step, stride * step)
                    point_at(table, at + low, inside, high - low, tap_bytes)
            first, pixel = first + count, pixel + count
