from .call cimport Block
from .panels cimport Multiplier, Panel
from .program cimport Program
from .step cimport CACHE_LINE, Space, Split, Step, round_up
from .touches cimport Touches

cdef enum:
    # Bringing a panel in for a block costs about as much as this many rows of it.
    FETCH_ROWS = 6
    PACK_ROWS = 24
    # Of results, for each step of k.
    BYTES_PER_CYCLE = 64

# Its operands are the left, the right and then the epilogue's.
ctypedef struct ProductWords:
    Py_ssize_t taps
    Py_ssize_t depth  # Of one tap.
    Py_ssize_t right_row  # The stride of k.
    Space space


cdef class Product(Step):
    cdef Multiplier multiplier
    cdef Touches touches
    cdef Program epilogue
    cdef bint packed

    cdef Py_ssize_t block_cols(self, const ProductWords* words, Py_ssize_t threads) noexcept nogil
    cdef Py_ssize_t tile_rows(self, const Split* split) noexcept nogil
    cdef Py_ssize_t spare_bytes(self, const ProductWords* words) noexcept nogil
    cdef void find_rows(
        self, const ProductWords* words, Block left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel,
        char* spare,
    ) noexcept nogil


cdef Py_ssize_t block_rows(
    Py_ssize_t rows, Py_ssize_t most, Py_ssize_t strip, Py_ssize_t others, Py_ssize_t threads,
    Py_ssize_t overhead,
) noexcept nogil


cdef inline Py_ssize_t table_bytes(Py_ssize_t rows) noexcept nogil:
    return round_up(rows * sizeof(char*), CACHE_LINE)


cdef inline Block sums_at(char* data, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    return Block(data, round_up(cols * size, CACHE_LINE), size)


cdef inline void point_at_rows(const char** table, Block left, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        table[i] = left.data + i * left.row
