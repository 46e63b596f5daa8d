// Take and scatter, and the record of an index that is out of range.
#pragma once
#include "arithmetic.cuh"

// The first step to find a fault writes its own number, counted from 1, and two facts.
// The last word may point at a flag in the host's memory, which it then raises.
INLINE void report(int64_t *fault, int64_t step, int64_t index, int64_t size) {
    if (atomicCAS((uint64_t *)fault, 0, step) != 0) return;
    fault[1] = index, fault[2] = size;
    if (fault[3]) *(bool *)fault[3] = true;
}

INLINE bool check_index(int64_t *fault, int64_t step, int64_t index, int64_t lowest, int64_t size) {
    if (lowest <= index && index < size) return true;
    report(fault, step, index, size);
    return false;
}

// A table of [outer, size, inner] units, and `count` indices into its middle axis.
template <class Index> struct Lookup {
    const Index *indices;
    int64_t outer, size, count, inner, *fault, step;

    // Negative if the index is out of range.
    __forceinline__ int64_t row(int64_t i) const {
        const int64_t index = indices[i];
        return check_index(fault, step, index, -size, size) ? index + (index < 0 ? size : 0) : -1;
    }
};

// A thread for each unit of the result, or for each index if those are more: an empty result excuses none.
template <class Unit, class Index> INLINE void take(Lookup<Index> at, const Unit *table, Unit *result) {
    const int64_t unit = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, line = divide(unit, at.inner);
    if (unit < at.outer * at.count * at.inner) {
        const int64_t outer = divide(line, at.count), row = at.row(line - outer * at.count);
        if (row >= 0) result[unit] = table[(outer * at.size + row) * at.inner + unit - line * at.inner];
    } else if (unit < at.count) {
        at.row(unit);
    }
}

// A block is a warp. Each has 32 columns of one in `owners` rows to itself, and goes through all the indices in order.
template <class T, class Index, class Combine>
INLINE void scatter(Lookup<Index> at, const T *updates, T *result, uint32_t owners, Combine combine) {
    const int lane = threadIdx.x % 32;
    const uint32_t warp = blockIdx.x;
    const int64_t column = warp / owners * int64_t(32) + lane;
    for (int64_t first = 0; first < at.count; first += 32) {
        const int64_t row = first + lane < at.count ? at.row(first + lane) : -1;
        // Rows often lie a power of two apart, so they are hashed.
        const uint32_t owner = uint64_t(uint32_t(row) * 0x9E3779B1u) * owners >> 32;
        for (uint32_t ours = __ballot_sync(~0u, row >= 0 && owner == warp % owners); ours; ours &= ours - 1) {
            const int i = __ffs(ours) - 1;
            T *element = result + __shfl_sync(~0u, row, i) * at.inner + column;
            if (column < at.inner) *element = combine(*element, updates[(first + i) * at.inner + column]);
        }
    }
}
