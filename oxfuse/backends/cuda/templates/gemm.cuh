// Matrix products, convolutions and attention, made of tiles.
//
// A Product that gives results also has finish(sums, matrix, row, count, col), its epilogue for up to
// EPILOGUE_ROWS rows. That of attention's scores has weigh(matrix, row, scores), which one warp runs.
#pragma once
#include "tiles.cuh"

INLINE uint32_t tiles_over(int64_t size, int tile) { return maximum<int64_t>((size + tile - 1) / tile, 1); }

// The sums go through shared memory, so that the epilogue is a short loop in which neighbouring lanes
// have neighbouring columns.
template <class T, class Product>
INLINE void produce_tile(const Product &p, const typename Product::Left *left, int64_t matrix, int64_t top, int64_t side) {
    typedef typename Product::Term Term;
    Term sums[T::LANE_ROWS][T::LANE_COLS] = {};
    Term(*const staged)[T::WARP_COLS + 4] = (Term(*)[T::WARP_COLS + 4])shared_memory + threadIdx.x / 32 * T::WARP_ROWS;
    if constexpr (Product::BYTES) {
        multiply_byte_tile<T>(p, left, matrix, top, side, sums);
        UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
            UNROLL for (int j = 0; j < T::LANE_COLS; j++) staged[8 * i + threadIdx.x % 32 / 4][j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2] = sums[i][j];
    } else {
        multiply_tile<T>(p, left, matrix, top, side, sums);
        UNROLL for (int i = 0; i < T::LANE_ROWS; i++)
            UNROLL for (int j = 0; j < T::LANE_COLS; j += 4)
                *(Quad<Term> *)&staged[T::lane_row(i)][T::lane_col(j)] = {sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]};
    }
    __syncwarp();

    top += T::warp_row(), side += T::warp_col();
    const int rows = minimum<int64_t>(p.rows() - top, T::WARP_ROWS), cols = minimum<int64_t>(p.cols() - side, T::WARP_COLS);
    constexpr int AT_ONCE = T::WARP_ROWS < Product::EPILOGUE_ROWS ? T::WARP_ROWS : Product::EPILOGUE_ROWS;
    constexpr int ACROSS = T::WARP_COLS < 32 ? T::WARP_COLS : 32;
    ROLLED for (int row = threadIdx.x % 32 / ACROSS * AT_ONCE; row < rows; row += 32 / ACROSS * AT_ONCE)
        ROLLED for (int col = threadIdx.x % ACROSS; col < cols; col += ACROSS) {
            typename Product::Result results[Product::EPILOGUE_ROWS] = {};
            UNROLL for (int i = 0; i < AT_ONCE; i++) results[i] = staged[row + i][col];
            p.finish(results, matrix, top + row, minimum(rows - row, AT_ONCE), side + col);
        }
}

// A block for each tile.
template <class T, class Product> INLINE void product(const Product &p, const typename Product::Left *left) {
    const uint32_t across = tiles_over(p.cols(), T::COLS), down = tiles_over(p.rows(), T::ROWS), band = blockIdx.x / across;
    produce_tile<T>(p, left, band / down, int64_t(band % down) * T::ROWS, int64_t(blockIdx.x % across) * T::COLS);
}

// A block takes one band of queries after another. Their whole rows of scores lie in its own part of
// `scratch`, which is small enough to stay in the cache. Zeros pad each row to `pitch`.
template <class ScoreTile, class MixTile, class Scores, class Mix>
INLINE void attention(const Scores &scores, const Mix &mix, const typename Scores::Left *queries,
                      typename Scores::Result *scratch, int64_t pitch, int64_t matrices) {
    typedef ScoreTile T;
    typedef typename Scores::Result Score;
    static_assert(T::ROWS == MixTile::ROWS && T::THREADS == MixTile::THREADS);
    const uint32_t down = tiles_over(scores.rows(), T::ROWS);
    scratch += blockIdx.x * pitch * T::ROWS;

    ROLLED for (uint32_t band = blockIdx.x; band < matrices * down; band += gridDim.x) {
        const int64_t matrix = band / down, top = int64_t(band % down) * T::ROWS;
        const int rows = minimum<int64_t>(scores.rows() - top, T::ROWS);
        ROLLED for (int64_t side = 0; side < scores.cols(); side += T::COLS) {
            typename Scores::Term sums[T::LANE_ROWS][T::LANE_COLS];
            multiply_tile<T>(scores, queries, matrix, top, side, sums);
            UNROLL for (int j = 0; j < T::LANE_COLS; j += 4) {
                const int64_t col = side + T::warp_col() + T::lane_col(j);
                const int real = minimum<int64_t>(scores.cols() - col, 4);
                UNROLL for (int i = 0; i < T::LANE_ROWS; i++) {
                    Quad<Score> quad;
                    UNROLL for (int e = 0; e < 4; e++) quad.at[e] = e < real ? sums[i][j + e] : 0;
                    if (real > 0) *(Quad<Score> *)&scratch[(T::warp_row() + T::lane_row(i)) * pitch + col] = quad;
                }
            }
        }
        __syncthreads();
        ROLLED for (int row = threadIdx.x / 32; row < rows; row += T::THREADS / 32) scores.weigh(matrix, top + row, scratch + row * pitch);
        ROLLED for (int64_t side = 0; side < mix.cols(); side += MixTile::COLS) {
            __syncthreads();
            produce_tile<MixTile>(mix, scratch - top * pitch, matrix, top, side);
        }
        __syncthreads();
    }
}
