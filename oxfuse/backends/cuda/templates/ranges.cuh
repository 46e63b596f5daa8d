// Attention in which a query sees only a range of keys, and costs only that range.
//
// An Attention has the sizes rows, keys, depth and width; locate_row(places, matrix, row), which finds the
// query, keys, values, start, end and scale; the strides of keys and values; and the epilogue `finish`.
#pragma once
#include "functions.cuh"
#include "lanes.cuh"

// One chain of rule 2 for each chunk. The terms are loaded many at a time, so that their waits overlap.
// With QUADS, b has aligned fours: where each lane reads its own row, that takes a quarter of the loads.
template <int CHUNK, bool QUADS = false>
INLINE float dot(const float *a, const float *b, int64_t b_stride, float b_scale, int64_t start, int64_t end) {
    constexpr int AT_ONCE = 32;
    float total = 0, sum = 0;
    ROLLED for (int64_t first = start - start % AT_ONCE; first < end; first += AT_ONCE) {
        float x[AT_ONCE], y[AT_ONCE];
        Quad<float> quad = {};
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const bool inside = start <= first + i && first + i < end;
            if (QUADS && i % 4 == 0 && inside) quad = *(const Quad<float> *)(b + first + i);
            x[i] = inside ? a[first + i] : 0;
            y[i] = inside ? (QUADS ? quad.at[i % 4] : b[(first + i) * b_stride]) * b_scale : 0;
        }
        if (first % CHUNK == 0) total += sum, sum = 0;
        UNROLL for (int i = 0; i < AT_ONCE; i++) sum = fma(x[i], y[i], sum);
    }
    return total + sum;
}

// Rule 4, by one warp, for fewer terms than a chunk of chunks.
template <int CHUNK> INLINE float sum_of(const float *x, int64_t start, int64_t end) {
    const int lane = threadIdx.x % 32;
    double of_chunks = 0;
    for (int64_t chunk = start / CHUNK; chunk * CHUNK < end; chunk++) {
        double own = 0;
        for (int64_t i = maximum(chunk * CHUNK, start - start % 32) + lane; i < minimum((chunk + 1) * CHUNK, end); i += 32)
            if (i >= start) own += x[i];
        own = Group<32>::reduce(own, Add());
        if (chunk % 32 == lane) of_chunks += own;
    }
    return Group<32>::reduce(of_chunks, Add());
}

// A block takes one query after another. Its scores lie in its own row of `scratch`.
template <int WARPS, class Attention>
INLINE void attend(const Attention &p, const float *queries, const float *keys, const float *values, const int64_t *starts,
                   const int64_t *ends, const float *key_scale, float *scratch, int64_t matrices) {
    constexpr int CHUNK = Attention::CHUNK;
    const float LOWEST = from_bits<float>(0xFF800000);
    __shared__ float tops[WARPS];
    float *const scores = scratch + blockIdx.x * p.keys();
    ROLLED for (int64_t query = blockIdx.x; query < matrices * p.rows(); query += gridDim.x) {
        const int64_t matrix = query / p.rows(), row = query % p.rows();
        int64_t places[6];
        p.locate_row(places, matrix, row);
        const int64_t end = minimum(maximum<int64_t>(ends[places[4]], 0), p.keys());
        const int64_t start = minimum(maximum<int64_t>(starts[places[3]], 0), end);

        float top = LOWEST;
        ROLLED for (int64_t t = start + threadIdx.x; t < end; t += 32 * WARPS) {
            const float *key = keys + places[1] + t * p.key_stride();
            ROLLED for (int64_t col = 0; col < p.width(); col += 32)
                prefetch(values + places[2] + t * p.value_stride() + col * p.value_col_stride());
            scores[t] = dot<CHUNK, Attention::KEY_QUADS>(queries + places[0], key, p.key_term_stride(), key_scale[places[5]], 0, p.depth());
            top = maximum(top, scores[t]);
        }
        tops[threadIdx.x / 32] = Group<32>::reduce(top, Maximum());
        __syncthreads();
        UNROLL for (int warp = 0; warp < WARPS; warp++) top = maximum(top, tops[warp]);
        ROLLED for (int64_t t = start + threadIdx.x; t < end; t += 32 * WARPS)
            scores[t] = round_exp(scores[t] - top, estimates::estimate_exp(scores[t] - top).lane);
        __syncthreads();
        const float total = sum_of<CHUNK>(scores, start, end);
        __syncthreads();
        ROLLED for (int64_t t = start + threadIdx.x; t < end; t += 32 * WARPS) scores[t] = top == LOWEST ? 0 : scores[t] / total;
        __syncthreads();
        ROLLED for (int64_t col = threadIdx.x; col < p.width(); col += 32 * WARPS) {
            const float *column = values + places[2] + col * p.value_col_stride();
            float results[Attention::EPILOGUE_ROWS] = {dot<CHUNK>(scores, column, p.value_stride(), 1, start, end)};
            p.finish(results, matrix, row, 1, col);
        }
        __syncthreads();
    }
}
