cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from *:
    const bint CHECKED "OXFUSE_CHECKED"  # Whether this build checks bounds.

ctypedef fused item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused number:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

# The view through which an element type is read. Booleans and narrow types are unsigned integers.
cdef enum Type:
    U8, U16, U32, U64, I8, I16, I32, I64, F32, F64, EVERY_TYPE

cdef enum:
    CACHE_LINE = 64


@cython.final
cdef class Memory:
    cdef char* start
    cdef Py_ssize_t size
    cdef uint8_t[::1] u8
    cdef uint16_t[::1] u16
    cdef uint32_t[::1] u32
    cdef uint64_t[::1] u64
    cdef int8_t[::1] i8
    cdef int16_t[::1] i16
    cdef int32_t[::1] i32
    cdef int64_t[::1] i64
    cdef float[::1] f32
    cdef double[::1] f64


cdef Type type_of(object dtype) except *
cdef Memory memory_of(object array, Type type)
cdef Memory allocate(Py_ssize_t size)

# Element (i, j) starts `offset + i * row + j * step` bytes into a Memory, which someone else keeps alive.
cdef struct Tile:
    PyObject* memory
    Py_ssize_t offset
    Py_ssize_t row
    Py_ssize_t step

# Points the tile at a NumPy matrix of any strides, and returns the Memory that the caller must keep.
cdef Memory tile_of(object matrix, Tile* tile)


cdef inline Tile moved(Tile tile, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    tile.offset += row * tile.row + col * tile.step
    return tile


cdef inline Tile part_of(Tile whole, Py_ssize_t start, Py_ssize_t row=0, Py_ssize_t step=0) noexcept nogil:
    """A tile with its own strides, `start` bytes into another."""
    return Tile(whole.memory, whole.offset + start, row, step)


cdef inline void check_bounds(Tile tile, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    """C has no bounds checks, so the checked build indexes the first and last byte that C may touch."""
    cdef Py_ssize_t down = (rows - 1) * tile.row, across = (cols - 1) * tile.step
    cdef uint8_t* _byte
    if CHECKED and rows > 0 and cols > 0:
        _byte = &(<Memory>tile.memory).u8[tile.offset + min(down, 0) + min(across, 0)]
        _byte = &(<Memory>tile.memory).u8[tile.offset + max(down, 0) + max(across, 0) + size - 1]


cdef inline char* address(Tile tile, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    """For handing `rows` by `cols` elements of `size` bytes to a C kernel."""
    if CHECKED:
        check_bounds(tile, rows, cols, size)
    return (<Memory>tile.memory).start + tile.offset


cdef inline char* address_of_bytes(Tile tile, Py_ssize_t count) noexcept nogil:
    return address(part_of(tile, 0, 0, 1), 1, count, 1)


cdef inline Py_ssize_t ceiling(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    """How many pieces of `size` cover `count`."""
    return (count + size - 1) // size


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return ceiling(count, size) * size


cdef inline number highest(number _like) noexcept nogil:
    """The largest value of an integer type."""
    cdef bint is_signed = <number>-1 < 0
    return <number>(~<uint64_t>0 >> (64 - 8 * sizeof(number) + is_signed))


cdef inline number lowest(number like) noexcept nogil:
    """The smallest value of an integer type."""
    return <number>(-highest(like) - 1)
