// One tile of a matrix product, by the chains of rule 2.
//
// A generated `Product` describes the operands:
//   Left, Right, Result   the element types in memory; Term is the type that is multiplied
//   rows, cols, depth     its sizes; LONG says whether the depth may pass a CHUNK, and SHALLOW whether it is
//                         likely to be a few slabs
//   locate_row(places, matrix, row), locate_term(places, term)
//                         their places add up to a left element's offset, and then to its Coordinate along
//                         each of the PADDED axes. It is zero unless each of those is below `length(axis)`.
//   right, locate_right(place, matrix, 0), right_term_stride, right_col_stride
//                         where the right operand lies
//   LEFT_QUADS, RIGHT_QUADS   whether four neighbours are aligned, and may move together
//   ENCODED, encoded      whether the right operand is an Encoded, and then that
//   BYTES                 whether each element is four terms, uint8 on the left and int8 on the right
//   PADDING               the byte that then stands for the left operand's zero
//   RIGHT_BY_COLS         whether the right operand's terms lie closer than its columns
#pragma once
#include "arithmetic.cuh"

// The lanes of a warp are 4 down and 8 across, or 8 and 4. Shared memory holds STAGES slabs of DEPTH terms.
template <int LANE_ROWS_, int LANE_COLS_, int WARPS_DOWN, int WARPS_ACROSS, int DEPTH_, int STAGES_, int ACROSS> struct Tile {
    static constexpr int LANE_ROWS = LANE_ROWS_, LANE_COLS = LANE_COLS_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int WARP_ROWS = 32 / ACROSS * LANE_ROWS, WARP_COLS = ACROSS * LANE_COLS;
    static constexpr int ROWS = WARPS_DOWN * WARP_ROWS, COLS = WARPS_ACROSS * WARP_COLS;
    static constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;

    INLINE int warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS; }
    INLINE int warp_col() { return threadIdx.x / 32 % WARPS_ACROSS * WARP_COLS; }

    // Within the warp. Two lanes that differ in one of the low two bits share a load of shared memory.
    INLINE int lane_row(int i) { return ((threadIdx.x >> 1 & 1) | threadIdx.x % 32 / (2 * ACROSS) * 2) + 32 / ACROSS * i; }
    INLINE int lane_col(int j) { return 4 * ((threadIdx.x & 1) | (threadIdx.x >> 1 & (ACROSS - 2))) + j / 4 * 4 * ACROSS + j % 4; }
};

// The padding spreads rows over the banks.
template <class T, class Term> struct Slab { Term left[T::ROWS][T::DEPTH + 4], right[T::DEPTH][T::COLS + 4]; };

// Each thread copies four terms of a few rows.
template <class T, class Product> struct LeftReader {
    static constexpr int ACROSS = T::DEPTH / 4, DOWN = T::THREADS / ACROSS, TURNS = (T::ROWS + DOWN - 1) / DOWN;
    static constexpr int WIDTH = Product::LEFT_QUADS ? 4 : 1, PLACES = 1 + Product::PADDED;
    typedef typename Product::Coordinate Coordinate;

    const typename Product::Left *starts[TURNS];
    Coordinate coordinates[TURNS][PLACES];
    int rows;

    __forceinline__ LeftReader(const Product &p, const typename Product::Left *left, int64_t matrix, int64_t top)
        : rows(minimum<int64_t>(p.rows() - top, T::ROWS)) {
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            int64_t places[PLACES];
            p.locate_row(places, matrix, top + threadIdx.x / ACROSS + turn * DOWN);
            starts[turn] = left + places[0];
            keep_whole(starts[turn]);
            UNROLL for (int axis = 1; axis < PLACES; axis++) coordinates[turn][axis] = places[axis];
        }
    }

    __forceinline__ void read(const Product &p, Slab<T, typename Product::Term> &slab, uint32_t first) const {
        UNROLL for (int part = 0; part < 4 / WIDTH; part++) {
            const uint32_t k = threadIdx.x % ACROSS * WIDTH + part * ACROSS;
            int64_t places[PLACES];
            p.locate_term(places, first + k);
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                const int row = threadIdx.x / ACROSS + turn * DOWN;
                bool valid = (row < rows) & (first + k < uint32_t(p.depth()));
                UNROLL for (int axis = 1; axis < PLACES; axis++)
                    valid &= Coordinate(coordinates[turn][axis] + places[axis]) < Coordinate(p.length(axis - 1));
                if (T::ROWS % DOWN != 0 && row >= T::ROWS) continue;
                if (Product::PADDED && Product::PADDING && !valid) UNROLL for (int e = 0; e < WIDTH; e++) slab.left[row][k + e] = Product::PADDING * 0x01010101u;
                else start_copies<WIDTH>(&slab.left[row][k], starts[turn] + places[0], valid);
            }
        }
    }
};

// Neighbouring threads copy whatever lies side by side.
template <class T, class Product> struct RightReader {
    static constexpr int WIDTH = Product::RIGHT_QUADS ? 4 : 1, LEAST_ACROSS = T::THREADS / T::DEPTH;
    static constexpr int ACROSS = Product::RIGHT_BY_COLS ? T::THREADS / 8 : LEAST_ACROSS > 32 / WIDTH ? LEAST_ACROSS : 32 / WIDTH;
    static constexpr int DOWN = T::THREADS / ACROSS;

    const uint32_t term = Product::RIGHT_BY_COLS ? threadIdx.x % DOWN : threadIdx.x / ACROSS;
    const int col = WIDTH * (Product::RIGHT_BY_COLS ? threadIdx.x / DOWN : threadIdx.x % ACROSS);
    const typename Product::Right *next;
    int cols;

    __forceinline__ RightReader(const Product &p, int64_t matrix, int64_t side)
        : cols(minimum<int64_t>(p.cols() - side, T::COLS) - col) {
        int64_t place;
        p.locate_right(&place, matrix, 0);
        next = p.right() + place + term * p.right_term_stride() + (side + col) * p.right_col_stride();
    }

    __forceinline__ void read(const Product &p, Slab<T, typename Product::Term> &slab, uint32_t first) {
        UNROLL for (int k = 0; k < T::DEPTH; k += DOWN)
            UNROLL for (int j = 0; j < T::COLS; j += ACROSS * WIDTH)
                if (T::COLS % (ACROSS * WIDTH) == 0 || col + j < T::COLS)
                    start_copies<WIDTH>(&slab.right[term + k][col + j], next + k * p.right_term_stride() + j * p.right_col_stride(),
                                        (j < cols) & (first + term + k < uint32_t(p.depth())));
        next += T::DEPTH * p.right_term_stride();
    }
};

// Each thread decodes some neighbouring terms of one column.
template <class T, class Product> struct DecodingReader {
    static constexpr int TERMS = T::DEPTH * T::COLS / T::THREADS;
    const int col = threadIdx.x % T::COLS, term = threadIdx.x / T::COLS * TERMS;
    const int64_t side;

    __forceinline__ DecodingReader(const Product &, int64_t, int64_t side) : side(side) {}

    __forceinline__ void read(const Product &p, Slab<T, float> &slab, uint32_t first) const {
        static_assert(T::THREADS % T::COLS == 0 && TERMS * T::THREADS == T::DEPTH * T::COLS);
        const uint32_t start = (first + term) / TERMS * TERMS;
        float weights[TERMS] = {};
        // The panels are padded, so only the first term need exist for all to be loaded together.
        if (side + col < p.cols() && start < uint32_t(p.depth()))
            UNROLL for (int k = 0; k < TERMS; k++) weights[k] = p.encoded().at(side + col, start + k);
        UNROLL for (int k = 0; k < TERMS; k++) slab.right[term + k][col] = p.depth() % TERMS && start + k >= p.depth() ? 0 : weights[k];
    }
};

template <class T, class Product> INLINE auto right_reader_of(const Product &p, int64_t matrix, int64_t side) {
    if constexpr (Product::ENCODED) return DecodingReader<T, Product>(p, matrix, side);
    else return RightReader<T, Product>(p, matrix, side);
}

// The slabs of the tile from row `top` and column `side` on. Zeros pad the terms, which changes no chain.
// A stage is known by its offset in bytes, which spares the loop some multiplications.
template <class T, class Product> struct Slabs {
    typedef Slab<T, typename Product::Term> One;
    static constexpr int SLAB = sizeof(One);
    const Product &p;
    const LeftReader<T, Product> left_reader;
    decltype(right_reader_of<T>(p, 0, 0)) right_reader;
    int stage = 0, spent = (T::STAGES - 1) * SLAB;

    __forceinline__ Slabs(const Product &p, const typename Product::Left *left, int64_t matrix, int64_t top, int64_t side)
        : p(p), left_reader(p, left, matrix, top), right_reader(right_reader_of<T>(p, matrix, side)) {
        UNROLL for (int i = 0; i < T::STAGES - 1; i++) fill(i * SLAB, i * T::DEPTH);
    }

    __forceinline__ const One &current() const { return *(One *)(shared_memory + stage); }

    __forceinline__ void await() const {
        await_copies<T::STAGES - 2>();
        __syncthreads();
    }

    // Once in each slab, given its first term.
    __forceinline__ void refill(uint32_t first) { fill(spent, first + (T::STAGES - 1) * T::DEPTH); }

    __forceinline__ void advance() {
        await();
        spent = stage, stage = stage + SLAB == T::STAGES * SLAB ? 0 : stage + SLAB;
    }

    __forceinline__ void give_up() const {
        await_copies<0>();
        __syncthreads();
    }

    __forceinline__ void fill(int offset, uint32_t first) {
        // Slabs past the end are zeros that nothing uses, but a branch would slow a long loop more than they do.
        if (!Product::SHALLOW || first < uint32_t(p.depth())) {
            left_reader.read(p, *(One *)(shared_memory + offset), first);
            right_reader.read(p, *(One *)(shared_memory + offset), first);
        }
        commit_copies();
    }
};

template <class T, class Product>
INLINE void multiply_tile(const Product &p, const typename Product::Left *left, int64_t matrix, int64_t top, int64_t side,
                          typename Product::Term (&sums)[T::LANE_ROWS][T::LANE_COLS]) {
    typedef typename Product::Term Term;
    Slabs<T, Product> slabs(p, left, matrix, top, side);
    const auto each_sum = [&](auto change) {
        UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
            UNROLL for (int j = 0; j < T::LANE_COLS; j++) change(sums[i][j], i * T::LANE_COLS + j);
    };
    // Volatile keeps them out of registers.
    volatile Term earlier_chunks[Product::LONG ? T::LANE_ROWS * T::LANE_COLS : 1];

    each_sum([](Term &sum, int) { sum = 0; });

    // The operands of term k come to registers while those of the term before are multiplied.
    Quad<Term> a[2][T::LANE_ROWS], b[2][T::LANE_COLS / 4];
    const auto load = [&](const Slab<T, Term> &slab, int k) {
        UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
            if (k % 4 == 0) a[k / 4 % 2][i] = *(const Quad<Term> *)&slab.left[T::warp_row() + T::lane_row(i)][k];
        UNROLL for (int j = 0; j < T::LANE_COLS; j += 4)
            b[k % 2][j / 4] = *(const Quad<Term> *)&slab.right[k][T::warp_col() + T::lane_col(j)];
    };

    slabs.await();
    load(slabs.current(), 0);
    ROLLED for (uint32_t first = 0; first < uint32_t(p.depth()); first += T::DEPTH) {
        UNROLL for (int k = 0; k < T::DEPTH; k++) {
            if (k == T::DEPTH - 1) slabs.advance();
            load(slabs.current(), (k + 1) % T::DEPTH);
            // Any term but the last would do. This one measured fastest.
            if (k == 2) slabs.refill(first);
            // Back and forth, so that each step reuses an operand of the last.
            UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
                UNROLL for (int n = 0; n < T::LANE_COLS; n++) {
                    const int j = i % 2 ? T::LANE_COLS - 1 - n : n;
                    sums[i][j] = multiply_and_add(a[k / 4 % 2][i].at[k % 4], b[k % 2][j / 4].at[j % 4], sums[i][j]);
                }
        }
        if (Product::LONG && (first + T::DEPTH) % Product::CHUNK == 0)
            each_sum([&](Term &sum, int i) { earlier_chunks[i] = first < Product::CHUNK ? sum : earlier_chunks[i] + sum, sum = 0; });
    }
    if (Product::LONG && p.depth() > Product::CHUNK - T::DEPTH) each_sum([&](Term &sum, int i) { sum = earlier_chunks[i] + sum; });
    each_sum([](Term &sum, int) { sum += Term(0); });  // A zero result is +0.
    slabs.give_up();
}

// On tensor cores, where a Term is four bytes. The lanes are 8 down and 4 across, and a lane's columns are pairs.
template <class T, class Product>
INLINE void multiply_byte_tile(const Product &p, const uint32_t *left, int64_t matrix, int64_t top, int64_t side,
                               uint32_t (&sums)[T::LANE_ROWS][T::LANE_COLS]) {
    static_assert(T::WARP_ROWS == 8 * T::LANE_ROWS);
    Slabs<T, Product> slabs(p, left, matrix, top, side);
    const int line = threadIdx.x % 32 / 4;
    slabs.await();
    ROLLED for (uint32_t first = 0; first < uint32_t(p.depth()); first += T::DEPTH, slabs.advance()) {
        slabs.refill(first);
        UNROLL for (int k = 0; k < T::DEPTH; k += 4)
            UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
                UNROLL for (int j = 0; j < T::LANE_COLS; j += 2)
                    multiply_bytes(sums[i][j], sums[i][j + 1], slabs.current().left[T::warp_row() + 8 * i + line][k + threadIdx.x % 4],
                                   slabs.current().right[k + threadIdx.x % 4][T::warp_col() + 4 * j + line]);
    }
    slabs.give_up();
}
