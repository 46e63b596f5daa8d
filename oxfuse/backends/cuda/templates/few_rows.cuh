// A GEMM of a few rows with an Encoded, where a tile would leave the GPU idle.
//
// A chain takes four cycles a term, and about as many instructions decode a weight. So a block is one warp, in
// which each lane decodes one column and follows its chains in ROWS rows.
#pragma once
#include "encoded.cuh"

template <int ROWS, class Product> INLINE void few_rows(const Product &p, const float *left) {
    const auto matrix = p.encoded();
    typedef decltype(matrix) Matrix;
    // A stage has several groups, which share the cost of waiting. The others hide the time of memory.
    constexpr uint32_t GROUPS = Matrix::GROUPS % 4 == 0 && ROWS == 1 ? 4 : 2 - Matrix::GROUPS % 2, STAGES = 16 / GROUPS;
    constexpr uint32_t LAST = Matrix::GROUPS / GROUPS - 1;
    __shared__ struct Stage {
        typename Matrix::Staged weights[GROUPS];
        Quad<float> terms[ROWS][GROUPS][GROUP / 4];
    } stages[STAGES];

    const uint32_t lane = threadIdx.x, down = (p.rows() + ROWS - 1) / ROWS, depth = p.depth();
    const uint32_t side = blockIdx.x / down * 32, top = blockIdx.x % down * ROWS;
    const int rows = minimum<int64_t>(p.rows() - top, ROWS);
    const float *starts[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        int64_t place;
        p.locate_row(&place, 0, top + minimum(i, rows - 1));
        starts[i] = left + place + lane;
        keep_whole(starts[i]);
    }
    const Matrix copier = matrix.copier(side);
    // Past the end it copies the last stage again, since a branch would cost more.
    const auto fetch = [&](uint32_t number) {
        Stage &stage = stages[number % STAGES];
        const uint32_t first = minimum(number, LAST) * GROUPS * GROUP;
        UNROLL for (int g = 0; g < GROUPS; g++) {
            copier.template start<GROUPS * GROUP>(stage.weights[g], first, g * GROUP);
            UNROLL for (int i = 0; i < ROWS; i++)
                start_copy((float *)stage.terms[i][g] + lane, starts[i] + first + g * GROUP, depth % GROUP == 0 || first + g * GROUP + lane < depth);
        }
        commit_copies();
    };

    ROLLED for (uint32_t number = 0; number < STAGES - 1; number++) fetch(number);
    float totals[Product::EPILOGUE_ROWS] = {}, sums[ROWS] = {};
    ROLLED for (uint32_t number = 0; number <= LAST; number++) {
        await_copies<STAGES - 2>();
        __syncwarp();
        const Stage &stage = stages[number % STAGES];
        UNROLL for (int g = 0; g < GROUPS; g++) {
            const auto codes = stage.weights[g].of_lane();
            UNROLL for (int k = 0; k < GROUP; k++) {
                const float weight = depth % GROUP == 0 || (number * GROUPS + g) * GROUP + k < depth ? matrix.decode(codes, k) : 0;
                UNROLL for (int i = 0; i < ROWS; i++) sums[i] = fma(stage.terms[i][g][k / 4].at[k % 4], weight, sums[i]);
            }
        }
        fetch(number + STAGES - 1);
        if (Product::LONG && (number + 1) * GROUPS * GROUP % Product::CHUNK == 0)
            UNROLL for (int i = 0; i < ROWS; i++) totals[i] += sums[i], sums[i] = 0;
    }
    await_copies<0>();
    UNROLL for (int i = 0; i < ROWS; i++) totals[i] += sums[i];
    if (side + lane < p.cols()) p.finish(totals, 0, top, rows, side + lane);
}
