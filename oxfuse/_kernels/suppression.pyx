"""Non-maximum suppression: the primitive `suppress`."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .keys cimport float_key
from .platform cimport IEEE_MODE, get_float_mode, set_float_mode
from .sorting cimport sort_entries, sorting_words

import numpy as np

cdef enum:
    COMPARED = 32  # Survivors that meet a box at once.
    # Without the GIL, and so between two looks at the signals, boxes meet about this many survivors.
    PAIRS_AT_ONCE = 1 << 24

cdef struct Box:
    float top, left, bottom, right, area

# Where the suppression of one class has got to.
cdef struct Progress:
    Py_ssize_t candidates, ordered, tried, kept


cdef inline bint clashes(Box box, const float[:, ::1] kept, Py_ssize_t count, float allowed) noexcept nogil:
    """`kept` has a row for each field of a Box. A NaN spoils an area, so its box clashes with none."""
    cdef Py_ssize_t first = 0, i
    cdef float height, width, shared, overlap
    cdef int found = 0
    while first < count and not found:
        for i in range(first, min(first + COMPARED, count)):
            height = min(box.bottom, kept[2, i]) - max(box.top, kept[0, i])
            width = min(box.right, kept[3, i]) - max(box.left, kept[1, i])
            shared = height * width
            overlap = shared / (box.area + kept[4, i] - shared)
            found |= <int>(height > 0) & <int>(width > 0) & <int>(overlap > allowed)
        first += COMPARED
    return found


cdef Py_ssize_t list_candidates(
    uint64_t[::1] entries, const uint32_t[::1] scores, const Py_ssize_t[::1] eligible, Py_ssize_t taken,
    Py_ssize_t first, Py_ssize_t size,
) noexcept nogil:
    """Those of the eligible scores, after the `taken` ones, that are among `size` from the `first` on."""
    cdef Py_ssize_t i = 0
    while taken + i < eligible.shape[0] and eligible[taken + i] < first + size:
        entries[2 * i] = ~float_key[uint32_t](scores[eligible[taken + i]])
        entries[2 * i + 1] = eligible[taken + i] - first
        i += 1
    return i


cdef void advance(
    Progress* at, uint64_t[::1] entries, const float[::1] corners, Py_ssize_t first, float[:, ::1] kept,
    float allowed, int64_t[:, ::1] chosen, Py_ssize_t total,
) noexcept nogil:
    cdef Py_ssize_t pairs = 0, most = kept.shape[1], place, i
    cdef Box box
    while at.tried < at.candidates and at.kept < most and pairs < PAIRS_AT_ONCE:
        if at.tried == at.ordered:  # The best few often suffice, so the others are sorted only if needed.
            at.ordered = at.candidates if at.ordered else 4 * most
            sort_entries(entries, 0, at.candidates, at.ordered)
        place = entries[2 * at.tried + 1]
        i = 4 * (first + place)
        box = Box(corners[i], corners[i + 1], corners[i + 2], corners[i + 3], 0)
        box.area = (box.bottom - box.top) * (box.right - box.left)
        if not clashes(box, kept, at.kept, allowed):
            kept[0, at.kept], kept[1, at.kept], kept[2, at.kept] = box.top, box.left, box.bottom
            kept[3, at.kept], kept[4, at.kept], chosen[total + at.kept, 2] = box.right, box.area, place
            at.kept += 1
        at.tried, pairs = at.tried + 1, pairs + at.kept


def suppress(boxes, scores, eligible, overlap, most):
    cdef Py_ssize_t images, classes, size, line, i, taken = 0, total = 0
    images, classes, size = scores.shape
    cdef Py_ssize_t limit = min(max(int(most), 0), size)
    cdef const float[::1] corners = _flat(boxes)
    cdef const uint32_t[::1] bits = _flat(scores).view(np.uint32)
    cdef const Py_ssize_t[::1] listed = eligible.ravel().nonzero()[0]
    cdef const float[::1] allowed = _flat(overlap)
    cdef uint64_t[::1] entries = np.empty(sorting_words(size), np.uint64)
    cdef float[:, ::1] kept = np.empty((5, limit), np.float32)
    rows = np.empty((min(images * classes * limit, listed.shape[0]), 3), np.int64)
    cdef int64_t[:, ::1] chosen = rows
    cdef Progress at
    cdef uint64_t mode
    while limit and taken < listed.shape[0]:
        line = listed[taken] // size
        at = Progress(list_candidates(entries, bits, listed, taken, line * size, size), 0, 0, 0)
        while at.tried < at.candidates and at.kept < limit:
            with nogil:
                mode = get_float_mode()
                set_float_mode(IEEE_MODE)
                advance(&at, entries, corners, line // classes * size, kept, allowed[0], chosen, total)
                set_float_mode(mode)
            PyErr_CheckSignals()
        for i in range(total, total + at.kept):
            chosen[i, 0], chosen[i, 1] = line // classes, line % classes
        taken, total = taken + at.candidates, total + at.kept
    return rows[:total].copy()


cdef _flat(array):
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy()
