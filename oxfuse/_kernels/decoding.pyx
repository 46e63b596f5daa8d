"""Hands the panels of an encoded weight to the C decoders, and packs its codes."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from .memory cimport address_of_bytes, ceiling, moved, tile_of


cdef extern from "decoding/decoding.h":
    cpdef enum Form:
        SYMMETRIC, ZERO_POINT, MINIMUM, SYMMETRIC_TO_FLOAT16, ZERO_POINT_TO_FLOAT16, FLOAT16, BFLOAT16

    enum:
        FUSED

    const DecodingKernels portable_decoders[][17]
    const DecodingKernels avx2_decoders[][17]
    const DecodingKernels avx512_decoders[][17]
    const DecodingKernels neon_decoders[][17]


PANEL_WIDTH, GROUP_SIZE, SUPERBLOCK_SIZE = PANEL_COLUMNS, GROUP, SUPERBLOCK


cdef inline uint32_t low_nibbles(uint64_t eight) noexcept nogil:
    """Those of eight bytes, end to end."""
    eight &= 0x0F0F0F0F0F0F0F0FULL
    eight = (eight | eight >> 4) & 0x00FF00FF00FF00FFULL
    eight = (eight | eight >> 8) & 0x0000FFFF0000FFFFULL
    return <uint32_t>(eight | eight >> 16)


def order_nibbles(const uint64_t[:, ::1] runs not None, uint32_t[:, ::1] out not None):
    """Each run's low nibbles, and then its high ones, end to end."""
    cdef Py_ssize_t run, i, length = runs.shape[1]
    if out.shape[0] != runs.shape[0] or out.shape[1] != 2 * length:
        raise ValueError("the nibbles do not fit their words")
    with nogil:
        for run in range(runs.shape[0]):
            for i in range(length):
                out[run, i], out[run, length + i] = low_nibbles(runs[run, i]), low_nibbles(runs[run, i] >> 4)


def pack_codes(const uint32_t[:, ::1] codes not None, int bits, uint32_t[:, :, ::1] out not None):
    """Lay each row of codes end to end down a column of its panel. They come a byte each, in fours."""
    cdef Py_ssize_t row, k, word, panel, col
    cdef uint64_t pending
    cdef uint32_t pairs
    cdef int filled
    if out.shape[0] * out.shape[2] < codes.shape[0] or out.shape[1] * 8 < codes.shape[1] * bits:
        raise ValueError("the codes do not fit their panels")
    with nogil:
        for row in range(codes.shape[0]):
            panel, col = row // PANEL_COLUMNS, row % PANEL_COLUMNS
            if bits == 4 and codes.shape[1] % 2 == 0:  # The commonest width, eight codes at a time.
                for word in range(codes.shape[1] // 2):
                    pending = codes[row, 2 * word] | <uint64_t>codes[row, 2 * word + 1] << 32
                    out[panel, word, col] = low_nibbles(pending)
                continue
            pending = filled = word = 0
            for k in range(codes.shape[1]):
                pairs = codes[row, k] & 0x00FF00FF | (codes[row, k] >> 8 & 0x00FF00FF) << bits
                pending |= <uint64_t>(pairs & 0xFFFF | pairs >> 16 << 2 * bits) << filled
                filled += 4 * bits
                if filled >= 32:
                    out[panel, word, col] = <uint32_t>pending
                    pending, filled, word = pending >> 32, filled - 32, word + 1
            if filled:
                out[panel, word, col] = <uint32_t>pending


cdef inline const char* panel_of(Tile part, Py_ssize_t panel, Py_ssize_t rows) noexcept nogil:
    """Of which `rows` rows will be read."""
    return address_of_bytes(moved(part, panel, 0), rows * PANEL_COLUMNS * part.step) if part.memory else NULL


@cython.final
cdef class Decoder:
    def __init__(self, encoded, str isa):
        """`encoded` is an Encoded of weights/encoded.py."""
        cdef int form = encoded.form
        self.bits, self.block, self.memories = encoded.bits, encoded.block, []
        if not (0 <= form <= BFLOAT16 and 0 < self.bits <= 16 and self.block % (GROUP // 2) == 0):
            raise ValueError("this is no encoding")
        if isa == "avx512" and form == SYMMETRIC and avx512_decoders[<int>FUSED][self.bits].decode != NULL:
            form = FUSED if encoded.has_finite_float16_scales else form
        self.kernels = (
            avx512_decoders[form][self.bits] if isa == "avx512"
            else avx2_decoders[form][self.bits] if isa == "avx2"
            else neon_decoders[form][self.bits] if isa == "neon"
            else portable_decoders[form][self.bits]
        )
        if self.kernels.decode == NULL:
            raise ValueError(f"no kernel decodes {encoded.form!r} of {self.bits} bits")
        cdef Tile* tiles[5]
        tiles[:] = [&self.codes, &self.scales, &self.scale_supers, &self.offsets, &self.offset_supers]
        for i, part in enumerate(encoded.parts):
            if part is not None:
                self.memories.append(tile_of(part.reshape(len(part), -1), tiles[i]))

    cdef EncodedPanel panel_at(self, Py_ssize_t col, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t panel = col // PANEL_COLUMNS, groups = ceiling(end, GROUP)
        cdef Py_ssize_t blocks = ceiling(groups * GROUP, self.block), supers = ceiling(end, SUPERBLOCK)
        cdef EncodedPanel at
        at.block = self.block
        at.codes = panel_of(self.codes, panel, groups * (GROUP if self.bits == 16 else self.bits))
        at.scales.values, at.scales.size = panel_of(self.scales, panel, blocks), self.scales.step
        at.offsets.values, at.offsets.size = panel_of(self.offsets, panel, blocks), self.offsets.step
        at.scales.supers = panel_of(self.scale_supers, panel, supers)
        at.offsets.supers = panel_of(self.offset_supers, panel, supers)
        return at

    cdef void decode(self, Py_ssize_t col, Py_ssize_t start, Py_ssize_t count, Tile rows) noexcept nogil:
        cdef EncodedPanel panel = self.panel_at(col, start + count)
        cdef Py_ssize_t groups = ceiling(count, GROUP)
        cdef char* to = address_of_bytes(rows, groups * GROUP * PANEL_COLUMNS * 4)
        self.kernels.decode(&panel, start, groups, <float*>to)

    cdef bint multiply(self, Py_ssize_t col, Py_ssize_t start, Py_ssize_t count, FewRows few) noexcept nogil:
        cdef Multiply function = self.kernels.multiply[0 if few.rows == 1 else 1 if few.rows <= 4 else 2]
        if function == NULL or count % GROUP or few.rows > 8:
            return False
        cdef EncodedPanel panel = self.panel_at(col, start + count)
        function(&panel, start, count // GROUP, &few)
        return True
