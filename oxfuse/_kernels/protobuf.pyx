"""Reads protobuf's wire format into plain Python objects. onnx/messages.py declares their classes."""

cimport cython
from cpython cimport array
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

import array


cpdef enum Scalar:
    INT32, INT64, FLOAT, DOUBLE, TEXT, BYTES, PAYLOAD, MESSAGE


cdef enum:
    VARINT = 0
    FIXED64 = 1
    SIZED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5
    # Protobuf's own limit.
    MAX_DEPTH = 100
    # A shorter payload costs less to copy than to keep apart.
    LARGE = 4096
    # A longer message rarely repeats.
    SHORT = 256


class DecodeError(ValueError):
    pass


@cython.final
cdef class Field:
    """A repeated number becomes an `array.array`, and any other repeated field a list.

    Short messages of a `shared` field are one object if their bytes are equal.
    """

    cdef readonly str name
    cdef readonly bint repeated
    cdef readonly object message
    cdef Scalar scalar
    cdef bint shared
    cdef int wire_type
    cdef str typecode

    def __init__(self, str name, Scalar scalar, bint repeated, message=None, bint shared=False):
        self.name, self.scalar, self.repeated = name, scalar, repeated
        self.message, self.shared = message, shared
        self.wire_type = {INT32: VARINT, INT64: VARINT, FLOAT: FIXED32, DOUBLE: FIXED64}.get(scalar, SIZED)
        self.typecode = {INT32: "q", INT64: "q", FLOAT: "f", DOUBLE: "d"}.get(scalar)


def decode(const unsigned char[::1] data not None, message):
    """Fill in a message, whose class lists its `FIELDS` by number. Others are skipped.

    A large payload is given as its range in `data`. Returns the messages that have such a range.
    """
    cdef Reader reader = Reader()
    reader.data, reader.apart = data, []
    reader.seen_texts, reader.seen_bytes, reader.seen_messages = {}, {}, {}
    reader.fill(message, data.shape[0], 0)
    return reader.apart


@cython.final
cdef class Reader:
    cdef const unsigned char[::1] data
    cdef Py_ssize_t at
    cdef list apart
    # Names, modes and attributes repeat, and are kept once.
    cdef dict seen_texts, seen_bytes, seen_messages

    cdef int fill(self, message, Py_ssize_t end, int depth) except -1:
        cdef dict fields = message.FIELDS, values = message.__dict__
        cdef Field field
        cdef uint64_t tag
        cdef int wire_type
        cdef Py_ssize_t stop
        if depth > MAX_DEPTH:
            raise DecodeError("messages are nested too deeply")
        while self.at < end:
            tag = self.varint(end)
            field, wire_type = fields.get(tag >> 3), tag & 7
            if field is None:
                self.skip(tag, end, depth)
            elif field.repeated and field.wire_type != SIZED and wire_type == SIZED:
                stop = self.end_of(self.varint(end), end)
                self.add_numbers(field, values, stop, True)
            elif wire_type != field.wire_type:
                self.skip(tag, end, depth)
            elif wire_type == SIZED:
                stop = self.end_of(self.varint(end), end)
                value = self.sized(field, values, stop, depth)
                if type(value) is range:
                    self.apart.append(message)
                if not field.repeated:
                    values[field.name] = value
                elif field.name in values:
                    (<list>values[field.name]).append(value)
                else:
                    values[field.name] = [value]
            elif field.repeated:
                self.add_numbers(field, values, end, False)
            elif wire_type == VARINT:
                values[field.name] = self.integer(field, end)
            else:
                values[field.name] = self.real(wire_type, end)
        return 0

    cdef object sized(self, Field field, dict values, Py_ssize_t stop, int depth):
        cdef Py_ssize_t start = self.at
        if field.scalar == MESSAGE and field.shared and stop - start < SHORT:
            key = field, self.bytes_until(stop)
            if key not in self.seen_messages:
                self.seen_messages[key] = self.inner(field, None, stop, depth)
            self.at = stop
            return self.seen_messages[key]
        if field.scalar == MESSAGE:
            # Two occurrences of one message are merged.
            return self.inner(field, None if field.repeated else values.get(field.name), stop, depth)
        if field.scalar == PAYLOAD and stop - start >= LARGE:
            self.at = stop
            return range(start, stop)
        cdef bytes raw = self.bytes_until(stop)
        self.at = stop
        if field.scalar != TEXT:
            return self.seen_bytes.setdefault(raw, raw)
        try:
            text = raw.decode("utf-8")
        except UnicodeDecodeError:
            text = repr(raw)
        return self.seen_texts.setdefault(text, text)

    cdef object inner(self, Field field, message, Py_ssize_t stop, int depth):
        message = field.message.__new__(field.message) if message is None else message
        self.fill(message, stop, depth + 1)
        return message

    cdef bytes bytes_until(self, Py_ssize_t stop):
        if stop == self.at:
            return b""
        return PyBytes_FromStringAndSize(<const char*>&self.data[self.at], stop - self.at)

    cdef int add_numbers(self, Field field, dict values, Py_ssize_t end, bint packed) except -1:
        """All the numbers up to `end` if they are packed, and else one."""
        cdef array.array numbers = values.get(field.name)
        cdef Py_ssize_t count, size, width = 4 if field.wire_type == FIXED32 else 8
        cdef int64_t number
        if numbers is None:
            numbers = values[field.name] = array.array(field.typecode)
        count = len(numbers)
        if field.wire_type != VARINT:
            size = end - self.at if packed else self.end_of(width, end) - self.at
            if size % width:
                raise DecodeError("a list ends in the middle of a number")
            if size:
                array.resize_smart(numbers, count + size // width)
                memcpy(numbers.data.as_chars + count * width, &self.data[self.at], size)
                self.at += size
            return 0
        while self.at < end or not packed:
            number = self.integer(field, end)
            array.resize_smart(numbers, count + 1)
            numbers.data.as_longlongs[count] = number
            count += 1
            if not packed:
                break
        return 0

    cdef int64_t integer(self, Field field, Py_ssize_t end) except? -1:
        cdef uint64_t bits = self.varint(end)
        return <int32_t><uint32_t>bits if field.scalar == INT32 else <int64_t>bits

    cdef double real(self, int wire_type, Py_ssize_t end) except? -1:
        cdef float single
        cdef double wide
        cdef Py_ssize_t start = self.at
        self.at = self.end_of(4 if wire_type == FIXED32 else 8, end)
        if wire_type == FIXED32:
            memcpy(&single, &self.data[start], 4)
            return single
        memcpy(&wide, &self.data[start], 8)
        return wide

    cdef int skip(self, uint64_t tag, Py_ssize_t end, int depth) except -1:
        cdef int wire_type = tag & 7
        cdef uint64_t inner
        if not 8 <= tag <= 0xFFFFFFFFU or wire_type == GROUP_END or wire_type > FIXED32 or depth > MAX_DEPTH:
            raise DecodeError("this is no field")
        if wire_type == VARINT:
            self.varint(end)
        elif wire_type == GROUP_START:
            inner = self.varint(end)
            while inner != tag + GROUP_END - GROUP_START:
                self.skip(inner, end, depth + 1)
                inner = self.varint(end)
        else:
            inner = self.varint(end) if wire_type == SIZED else 4 if wire_type == FIXED32 else 8
            self.at = self.end_of(inner, end)
        return 0

    cdef Py_ssize_t end_of(self, uint64_t size, Py_ssize_t end) except -1:
        if size > <uint64_t>(end - self.at):
            raise DecodeError("a field runs past the end of its message")
        return self.at + <Py_ssize_t>size

    cdef uint64_t varint(self, Py_ssize_t end) except? 0:
        cdef uint64_t number = 0, byte
        cdef int shift = 0
        while self.at < end and shift < 64:
            byte = self.data[self.at]
            number |= (byte & 0x7F) << shift
            self.at, shift = self.at + 1, shift + 7
            if byte < 0x80:
                return number
        raise DecodeError("a number runs past the end of its message")
