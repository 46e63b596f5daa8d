// Weights that are kept narrow or block-quantized (rule 13). weights/encoded.py gives the layout.
#pragma once
#include "indexing.cuh"

enum { SYMMETRIC, ZERO_POINT, MINIMUM, SYMMETRIC_TO_FLOAT16, ZERO_POINT_TO_FLOAT16, FLOAT16, BFLOAT16 };
constexpr int PANEL = 64, GROUP = 32, SUPERBLOCK = 256;

template <class T> INLINE const T *column_of(const T *part, int64_t lines, uint32_t col) {
    return part + col / PANEL * lines * PANEL + col % PANEL;
}

// Of the term `first + k`, in a part that has LINES for every TERMS. Where it can, it leaves `k` a constant offset.
template <int SPAN, int TERMS, int LINES = 1, class T> INLINE const T *line_of(const T *part, uint32_t first, int k) {
    if (SPAN % TERMS && TERMS % SPAN) first += k, k = 0;
    return part + first / TERMS * (LINES * PANEL) + k / TERMS * (LINES * PANEL);
}

// Some lines of a warp's 32 columns, in shared memory. The lanes copy them together, 16 bytes each.
template <class T, int COUNT = 1> struct alignas(16) Lines {
    static constexpr int ACROSS = 32 * sizeof(T) / 16, DOWN = 32 / ACROSS;
    T at[COUNT][32];

    // Where this lane's share lies, given the first of the columns.
    INLINE const T *share_of(const T *first) {
        first += threadIdx.x / ACROSS * PANEL + threadIdx.x % ACROSS * (16 / sizeof(T));
        keep_whole(first);
        return first;
    }

    __forceinline__ void start(const T *share) {
        UNROLL for (int i = 0; i < COUNT; i += DOWN)
            if (i + DOWN <= COUNT || i + threadIdx.x / ACROSS < COUNT)
                start_copy((Quad<uint32_t> *)at[i] + threadIdx.x, (const Quad<uint32_t> *)(share + i * PANEL), true);
    }
};

// A number for each block: a float, the bits of a float16, or an int8 multiple of its superblock's float16.
template <class T, int BLOCK, int DEPTH> struct Factors {
    static constexpr int BLOCKS = (DEPTH + BLOCK - 1) / BLOCK, SUPERBLOCKS = (DEPTH + SUPERBLOCK - 1) / SUPERBLOCK;
    const T *values;
    const uint16_t *supers;

    INLINE float factor(T value, uint16_t super) {
        if constexpr (sizeof(T) == 4) return value;
        else if constexpr (sizeof(T) == 2) return from_float16(value);
        else return value * from_float16(super);
    }

    __forceinline__ float at(uint32_t col, uint32_t k) const {
        return factor(__ldg(column_of(values, BLOCKS, col) + k / BLOCK * PANEL),
                      sizeof(T) == 1 ? __ldg(column_of(supers, SUPERBLOCKS, col) + k / SUPERBLOCK * PANEL) : 0);
    }

    struct Staged {
        Lines<T> values;
        Lines<uint16_t> supers;
        __forceinline__ float of_lane() const { return factor(values.at[0][threadIdx.x], supers.at[0][threadIdx.x]); }
    };

    __forceinline__ Factors shares(uint32_t side) const {
        return {Lines<T>::share_of(column_of(values, BLOCKS, side)), Lines<uint16_t>::share_of(column_of(supers, SUPERBLOCKS, side))};
    }

    // Of the `shares`.
    template <int SPAN> __forceinline__ void start(Staged &staged, uint32_t first, int k) const {
        staged.values.start(line_of<SPAN, BLOCK>(values, first, k));
        if (sizeof(T) == 1) staged.supers.start(line_of<SPAN, SUPERBLOCK>(supers, first, k));
    }
};

// DEPTH is a multiple of GROUP.
template <int FORM, int BITS, int BLOCK, int DEPTH, class Code, class Scale, class Offset> struct Encoded {
    typedef Factors<Scale, BLOCK, DEPTH> Scales;
    typedef Factors<Offset, BLOCK, DEPTH> Offsets;
    const Code *codes;
    Scales scales;
    Offsets offsets;

    static constexpr int GROUPS = DEPTH / GROUP, LINES = FORM >= FLOAT16 ? GROUP : BITS, FACTORS = BLOCK % GROUP ? 2 : 1;
    static constexpr bool IS_SYMMETRIC = FORM == SYMMETRIC || FORM == SYMMETRIC_TO_FLOAT16;
    static constexpr bool ROUNDS = FORM == SYMMETRIC_TO_FLOAT16 || FORM == ZERO_POINT_TO_FLOAT16;
    static constexpr bool HAS_SCALES = FORM < FLOAT16, HAS_OFFSETS = HAS_SCALES && !IS_SYMMETRIC;

    // The weights of one column for GROUP terms, in registers.
    struct Group {
        uint32_t lines[LINES];
        float scales[FACTORS], offsets[FACTORS];
    };

    // Those of a warp's columns, in shared memory.
    struct Staged {
        Lines<Code, LINES> codes;
        typename Scales::Staged scales[HAS_SCALES ? FACTORS : 1];
        typename Offsets::Staged offsets[HAS_OFFSETS ? FACTORS : 1];

        __forceinline__ Group of_lane() const {
            Group group = {};
            UNROLL for (int i = 0; i < LINES; i++) group.lines[i] = codes.at[i][threadIdx.x];
            UNROLL for (int half = 0; half < FACTORS; half++) {
                if (HAS_SCALES) group.scales[half] = scales[half].of_lane();
                if (HAS_OFFSETS) group.offsets[half] = offsets[half].of_lane();
            }
            return group;
        }
    };

    // The matrix as one lane sees it that helps to copy the 32 columns from `side` on.
    __forceinline__ Encoded copier(uint32_t side) const {
        return {Lines<Code>::share_of(column_of(codes, GROUPS * LINES, side)), scales.shares(side), offsets.shares(side)};
    }

    // Of a copier: the group at `first + k`, where `first` is a multiple of SPAN and `k` a smaller constant.
    template <int SPAN> __forceinline__ void start(Staged &staged, uint32_t first, int k) const {
        staged.codes.start(line_of<SPAN, GROUP, LINES>(codes, first, k));
        UNROLL for (int half = 0; half < FACTORS; half++) {
            if (HAS_SCALES) scales.template start<SPAN>(staged.scales[half], first, k + half * GROUP / 2);
            if (HAS_OFFSETS) offsets.template start<SPAN>(staged.offsets[half], first, k + half * GROUP / 2);
        }
    }

    INLINE float decode(const Group &group, int i) {
        if constexpr (FORM >= FLOAT16) {
            return widened(group.lines[i]);
        } else {
            // One shift serves as many codes as fit in a float's fraction.
            constexpr int TOGETHER = BITS < 6 ? 4 : 2;
            const int bit = i / TOGETHER * TOGETHER * BITS, word = bit / 32, half = i * FACTORS / GROUP;
            const uint32_t bits = __funnelshift_r(group.lines[word], group.lines[minimum(word + 1, LINES - 1)], bit);
            return scaled(bits, i % TOGETHER * BITS, group.scales[half], group.offsets[half]);
        }
    }

    __forceinline__ float at(uint32_t col, uint32_t k) const {
        const Code *lines = column_of(codes, GROUPS * LINES, col);
        if constexpr (FORM >= FLOAT16) {
            return widened(__ldg(lines + k * PANEL));
        } else {
            const uint32_t low = __ldg(lines + k * BITS / 32 * PANEL), high = __ldg(lines + (k * BITS + BITS - 1) / 32 * PANEL);
            const float offset = HAS_OFFSETS ? offsets.at(col, k) : 0;
            return scaled(__funnelshift_r(low, 32 % BITS ? high : 0, k * BITS), 0, scales.at(col, k), offset);
        }
    }

    INLINE float widened(uint16_t bits) { return FORM == FLOAT16 ? from_float16(bits) : from_bfloat16(bits); }

    // Of the code that starts at `bit`. In the fraction of a power of two, it becomes a float sooner than by a conversion.
    INLINE float scaled(uint32_t bits, int bit, float scale, float offset) {
        constexpr uint32_t MIDDLE = IS_SYMMETRIC ? 1 << (BITS - 1) : 0;
        const float power = 1 << (23 - bit);
        const float code = from_bits<float>(masked_into(bits, ((1 << BITS) - 1) << bit, bits_of(power))) - (power + MIDDLE);
        const float weight = IS_SYMMETRIC ? code * scale : FORM == MINIMUM ? fma(code, scale, offset) : (code - offset) * scale;
        return ROUNDS ? from_float16(to_float16(weight)) : weight;
    }
};

// A thread for each element of the result.
template <class Index, class Table> INLINE void take_decoded(Lookup<Index> at, const Table &table, float *result) {
    const int64_t element = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, line = element / at.inner;
    if (const int64_t row = line < at.count ? at.row(line) : -1; row >= 0) result[element] = table.at(row, element - line * at.inner);
}
