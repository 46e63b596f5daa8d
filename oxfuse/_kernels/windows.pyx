"""Convolutions and pools: products whose left operand is a table of pointers into the image."""

cimport cython
from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memset

from .call cimport Block
from .panels cimport Panel
from .products cimport Product, ProductWords
from .step cimport CACHE_LINE, after, round_up
from .strips cimport DENSE, WINDOW_MAX

# Tap k of output o reads the input at start + o * stride + k * dilation, or padding if there is none.
ctypedef struct Axis:
    Py_ssize_t inputs
    Py_ssize_t outputs
    Py_ssize_t taps
    Py_ssize_t start
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t bytes  # Between inputs.

# This follows the product's words, and an Axis for the batch and for each spatial axis follows it.
ctypedef struct Window:
    Py_ssize_t axes
    Py_ssize_t pixels  # Of the output, over the whole batch.


cdef inline void fill_lowest(floating* to, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        to[i] = -INFINITY


cdef inline const char* line_at(
    const char* image, const Axis* axes, Py_ssize_t count, Py_ssize_t output, Py_ssize_t tap
) noexcept nogil:
    """Where a line of the last axis starts, or NULL if it is padding. `output` and `tap` count the others."""
    cdef Py_ssize_t i, position
    for i in range(count - 1, -1, -1):
        position = axes[i].start + output % axes[i].outputs * axes[i].stride
        position += tap % axes[i].taps * axes[i].dilation
        if not 0 <= position < axes[i].inputs:
            return NULL
        image += position * axes[i].bytes
        output, tap = output // axes[i].outputs, tap // axes[i].taps
    return image


@cython.final
cdef class Windowed(Product):
    """The rows of its space are the output's pixels in order, once for each group."""

    cdef Py_ssize_t spare_bytes(self, const ProductWords* words) noexcept nogil:
        """One tap of padding."""
        cdef Py_ssize_t channels = words.depth if self.multiplier.kind == DENSE else words.space.cols
        return round_up(channels * self.multiplier.size, CACHE_LINE)

    cdef void find_rows(
        self, const ProductWords* words, Block left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel,
        char* padding,
    ) noexcept nogil:
        cdef const Window* window = <const Window*>after(&words.space)
        cdef const Axis* axes = <const Axis*>(window + 1)
        cdef Axis last = axes[window.axes - 1]
        cdef Py_ssize_t pixel = (outer * words.space.rows + row) % window.pixels, end = pixel + panel.rows
        cdef Py_ssize_t taps = words.taps, count, tap, k, i, position
        cdef size_t reach
        cdef const char** table = panel.left
        cdef const char* line
        if self.multiplier.kind != WINDOW_MAX:
            memset(padding, 0, self.spare_bytes(words))
        elif self.multiplier.size == 4:
            fill_lowest(<float*>padding, words.space.cols)
        else:
            fill_lowest(<double*>padding, words.space.cols)

        while taps and pixel < end:
            count = min(end - pixel, last.outputs - pixel % last.outputs)
            for tap in range(taps // last.taps):
                line = line_at(left.data, axes, window.axes - 1, pixel // last.outputs, tap)
                reach = last.inputs if line else 0
                for k in range(last.taps):
                    position = last.start + pixel % last.outputs * last.stride + k * last.dilation
                    for i in range(count):
                        table[i * taps + tap * last.taps + k] = (
                            line + position * last.bytes if <size_t>position < reach else padding
                        )
                        position += last.stride
            table, pixel = table + count * taps, pixel + count
