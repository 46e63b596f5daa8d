// Weights that are kept narrow or block-quantized (rule 13). weights/encoded.py gives the layout.
#pragma once
#include "indexing.cuh"

enum { SYMMETRIC, ZERO_POINT, MINIMUM, FLOAT16, BFLOAT16 };
constexpr int PANEL = 64, GROUP = 32, SUPERBLOCK = 256;

template <class T> INLINE const T *column_of(const T *part, int64_t lines, uint32_t col) {
    return part + col / PANEL * lines * PANEL + col % PANEL;
}

// A number for each block: a float, the bits of a float16, or an int8 multiple of its superblock's float16.
template <class T> struct Factors {
    const T *values;
    const uint16_t *supers;

    // Still as stored: to convert it would be to wait for the load.
    struct Loaded {
        T value;
        uint16_t super;

        __forceinline__ operator float() const {
            if constexpr (sizeof(T) == 4) return value;
            else if constexpr (sizeof(T) == 2) return from_float16(value);
            else return value * from_float16(super);
        }
    };

    template <int BLOCK, int DEPTH> __forceinline__ Loaded at(uint32_t col, uint32_t k) const {
        Loaded loaded = {__ldg(column_of(values, (DEPTH + BLOCK - 1) / BLOCK, col) + k / BLOCK * PANEL), 0};
        if (sizeof(T) == 1) loaded.super = __ldg(column_of(supers, (DEPTH + SUPERBLOCK - 1) / SUPERBLOCK, col) + k / SUPERBLOCK * PANEL);
        return loaded;
    }
};

// DEPTH is a multiple of GROUP. Loading is apart from decoding, so that other work can go between the two.
template <int FORM, int BITS, int BLOCK, int DEPTH, class Code, class Scale, class Offset> struct Encoded {
    const Code *codes;
    Factors<Scale> scales;
    Factors<Offset> offsets;

    static constexpr int LINES = FORM >= FLOAT16 ? GROUP : BITS;
    static constexpr int FACTORS = BLOCK % GROUP ? 2 : 1;
    struct Group {
        uint32_t lines[LINES];
        typename Factors<Scale>::Loaded scales[FACTORS];
        typename Factors<Offset>::Loaded offsets[FACTORS];
    };

    __forceinline__ Group load(uint32_t col, uint32_t first) const {
        Group group;
        const Code *lines = column_of(codes, DEPTH / GROUP * LINES, col) + first / GROUP * LINES * PANEL;
        UNROLL for (int i = 0; i < LINES; i++) group.lines[i] = __ldg(lines + i * PANEL);
        UNROLL for (int half = 0; half < FACTORS && FORM < FLOAT16; half++) {
            const uint32_t k = first + half * GROUP / 2;
            group.scales[half] = scales.template at<BLOCK, DEPTH>(col, k);
            if (FORM != SYMMETRIC) group.offsets[half] = offsets.template at<BLOCK, DEPTH>(col, k);
        }
        return group;
    }

    INLINE float decode(const Group &group, int i) {
        if constexpr (FORM >= FLOAT16) {
            return widened(group.lines[i]);
        } else {
            const int word = i * BITS / 32, next = word + 1 < LINES ? word + 1 : word, half = i * FACTORS / GROUP;
            const float offset = FORM == SYMMETRIC ? 0 : float(group.offsets[half]);
            return scaled(__funnelshift_r(group.lines[word], group.lines[next], i * BITS), group.scales[half], offset);
        }
    }

    __forceinline__ float at(uint32_t col, uint32_t k) const {
        const Code *lines = column_of(codes, DEPTH / GROUP * LINES, col);
        if constexpr (FORM >= FLOAT16) {
            return widened(__ldg(lines + k * PANEL));
        } else {
            const uint32_t low = __ldg(lines + k * BITS / 32 * PANEL), high = __ldg(lines + (k * BITS + BITS - 1) / 32 * PANEL);
            const float offset = FORM == SYMMETRIC ? 0 : float(offsets.template at<BLOCK, DEPTH>(col, k));
            return scaled(__funnelshift_r(low, 32 % BITS ? high : 0, k * BITS), scales.template at<BLOCK, DEPTH>(col, k), offset);
        }
    }

    INLINE float widened(uint16_t bits) { return FORM == FLOAT16 ? from_float16(bits) : from_bfloat16(bits); }

    // In the last bits of 2**23, a code becomes a float sooner than through a conversion.
    INLINE float scaled(uint32_t low_bits, float scale, float offset) {
        constexpr uint32_t MIDDLE = FORM == SYMMETRIC ? 1 << (BITS - 1) : 0;
        const float code = from_bits<float>((low_bits & ((1 << BITS) - 1)) | 0x4B000000) - float(0x800000 + MIDDLE);
        return FORM == SYMMETRIC ? code * scale : FORM == ZERO_POINT ? (code - offset) * scale : fma(code, scale, offset);
    }
};

// A thread for each element of the result.
template <class Index, class Table> INLINE void take_decoded(Lookup<Index> at, const Table &table, float *result) {
    const int64_t element = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, line = element / at.inner;
    if (const int64_t row = line < at.count ? at.row(line) : -1; row >= 0) result[element] = table.at(row, element - line * at.inner);
}

// A GEMM of a few rows, where a tile would leave the GPU idle. A block has 32 columns and WARPS rows.
// All its warps decode a group each, and then each follows the chains of one row.
template <int WARPS, class Product> INLINE void few_rows(const Product &p, const float *left) {
    constexpr int DEPTH = WARPS * GROUP;
    static_assert(Product::CHUNK % DEPTH == 0);
    __shared__ Quad<float> weights[DEPTH / 4][32], terms[WARPS][DEPTH / 4];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const uint32_t across = (p.cols() + 31) / 32, col = blockIdx.x % across * 32 + lane, depth = p.depth();
    const int64_t row = int64_t(blockIdx.x / across) * WARPS + warp;
    const bool has_row = row < p.rows();
    int64_t place = 0;
    if (has_row) p.locate_row(&place, 0, row);

    const auto matrix = p.encoded();
    typename decltype(matrix)::Group group;
    float x[WARPS];
    const auto fetch = [&](uint32_t first) {
        if (first + warp * GROUP < depth) group = matrix.load(col, first + warp * GROUP);
        UNROLL for (int i = 0; i < WARPS; i++) x[i] = has_row && first + i * 32 + lane < depth ? left[place + first + i * 32 + lane] : 0;
    };
    float total = 0, sum = 0;
    fetch(0);
    ROLLED for (uint32_t first = 0; first < depth; first += DEPTH) {
        UNROLL for (int i = 0; i < GROUP; i += 4) {
            Quad<float> quad;
            UNROLL for (int e = 0; e < 4; e++)
                quad.at[e] = first + warp * GROUP + (depth % GROUP ? i + e : 0) < depth ? matrix.decode(group, i + e) : 0;
            weights[(warp * GROUP + i) / 4][lane] = quad;
        }
        if (has_row) UNROLL for (int i = 0; i < WARPS; i++) terms[warp][i * 8 + lane / 4].at[lane % 4] = x[i];
        __syncthreads();
        fetch(first + DEPTH);
        if (has_row) UNROLL for (int k = 0; k < DEPTH / 4; k++) {
            const Quad<float> a = terms[warp][k], b = weights[k][lane];
            UNROLL for (int e = 0; e < 4; e++) sum = fma(a.at[e], b.at[e], sum);
        }
        if (Product::LONG && (first + DEPTH) % Product::CHUNK == 0) total += sum, sum = 0;
        __syncthreads();
    }
    float results[Product::EPILOGUE_ROWS] = {total + sum};
    if (has_row && col < p.cols()) p.finish(results, 0, row, 1, col);
}
