// Attention in which a query sees only a range of keys, and costs only that range.
//
// An Attention has the sizes rows, keys, depth and width; locate_row(places, matrix, row), which finds the
// query, keys, values, start, end and scale; the strides of keys and values; and the epilogue `finish`.
#pragma once
#include "functions.cuh"
#include "lanes.cuh"

// One chain of rule 2 for each chunk. The terms are loaded many at a time, so that their waits overlap.
// With QUADS, b has aligned fours: where each lane reads its own row, that takes a quarter of the loads.
template <int CHUNK, bool QUADS> INLINE float dot(const float *a, const float *b, int64_t b_stride, float b_scale, int64_t depth) {
    constexpr int AT_ONCE = 32;
    float total = 0, sum = 0;
    ROLLED for (int64_t first = 0; first < depth; first += AT_ONCE) {
        float x[AT_ONCE], y[AT_ONCE];
        Quad<float> quad = {};
        if (first + AT_ONCE < depth) prefetch(b + (first + AT_ONCE) * b_stride);
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const bool inside = depth % AT_ONCE == 0 || first + i < depth;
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
template <int CHUNK> INLINE float sum_of(const float *x, int start, int end) {
    const int lane = threadIdx.x % 32;
    double of_chunks = 0;
    for (int chunk = start / CHUNK; chunk * CHUNK < end; chunk++) {
        double own = 0;
        for (int i = maximum(chunk * CHUNK, start - start % 32) + lane; i < minimum((chunk + 1) * CHUNK, end); i += 32)
            if (i >= start) own += x[i];
        own = Group<32>::reduce(own, Add());
        if (chunk % 32 == lane) of_chunks += own;
    }
    return Group<32>::reduce(of_chunks, Add());
}

// A block takes one query after another. Up to NEAR of its scores lie in shared memory, and more in its own row of
// `scratch`. The values pass through STAGES slabs of KEYS by COLS, so that their chains never wait for a load.
template <int THREADS, int KEYS, int COLS, int STAGES, int NEAR, class Attention>
INLINE void attend(const Attention &p, const float *queries, const float *keys, const float *values, const int64_t *starts,
                   const int64_t *ends, const float *key_scale, float *scratch, int64_t pitch, int64_t matrices) {
    constexpr int CHUNK = Attention::CHUNK, WIDTH = Attention::VALUE_QUADS ? 4 : 1, ACROSS = COLS / WIDTH;
    static_assert(COLS <= THREADS && CHUNK % KEYS == 0 && KEYS % (THREADS / ACROSS) == 0);
    const float LOWEST = from_bits<float>(0xFF800000);
    struct Shared { float slabs[STAGES][KEYS][COLS], scores[NEAR], tops[THREADS / 32]; } &shared = *(Shared *)shared_memory;

    ROLLED for (uint32_t query = blockIdx.x; query < matrices * p.rows(); query += gridDim.x) {
        const int64_t matrix = query / uint32_t(p.rows()), row = query % uint32_t(p.rows());
        int64_t places[6];
        p.locate_row(places, matrix, row);
        const int end = minimum(maximum<int64_t>(ends[places[4]], 0), p.keys());
        const int start = minimum<int64_t>(maximum<int64_t>(starts[places[3]], 0), end);
        // Zeros pad the range to whole slabs, which changes no chain.
        const int low = start - start % KEYS, high = (end + KEYS - 1) / KEYS * KEYS;
        float *const scores = high - low <= NEAR ? shared.scores - low : scratch + blockIdx.x * pitch;

        const auto fill = [&](int first, int64_t side) {
            const int col = threadIdx.x % ACROSS * WIDTH;
            const float *const column = values + places[2] + (side + col) * p.value_col_stride();
            if (first < high) UNROLL for (int turn = 0; turn < KEYS; turn += THREADS / ACROSS) {
                const int key = turn + threadIdx.x / ACROSS, t = first + key;
                start_copies<WIDTH>(&shared.slabs[uint32_t(first) / KEYS % STAGES][key][col], column + t * p.value_stride(),
                                    (start <= t) & (t < end) & (side + col < p.width()));
            }
            commit_copies();
        };
        const auto fill_first = [&](int64_t side) {
            UNROLL for (int stage = 0; stage < STAGES - 1; stage++) fill(low + stage * KEYS, side);
        };
        fill_first(0);

        float top = LOWEST;
        ROLLED for (int t = start + threadIdx.x; t < end; t += THREADS) {
            const float *key = keys + places[1] + t * p.key_stride();
            ROLLED for (int64_t col = 0; col < p.width(); col += 32)
                prefetch(values + places[2] + t * p.value_stride() + col * p.value_col_stride());
            const float score = dot<CHUNK, Attention::KEY_QUADS>(queries + places[0], key, p.key_term_stride(), key_scale[places[5]], p.depth());
            scores[t] = score, top = maximum(top, score);
        }
        shared.tops[threadIdx.x / 32] = Group<32>::reduce(top, Maximum());
        __syncthreads();
        UNROLL for (int warp = 0; warp < THREADS / 32; warp++) top = maximum(top, shared.tops[warp]);
        ROLLED for (int t = start + threadIdx.x; t < end; t += THREADS)
            scores[t] = round_exp(scores[t] - top, estimates::estimate_exp(scores[t] - top).lane);
        __syncthreads();
        const float total = sum_of<CHUNK>(scores, start, end);
        __syncthreads();
        ROLLED for (int t = low + threadIdx.x; t < high; t += THREADS)
            scores[t] = t < start || t >= end || top == LOWEST ? 0 : scores[t] / total;

        ROLLED for (int64_t side = 0; side < p.width(); side += COLS) {
            if (side) fill_first(side);
            float results[Attention::EPILOGUE_ROWS] = {}, sum = 0;
            ROLLED for (int first = low; first < high; first += KEYS) {
                await_copies<STAGES - 2>();
                __syncthreads();
                fill(first + (STAGES - 1) * KEYS, side);
                if (first % CHUNK == 0) results[0] += sum, sum = 0;
                if (threadIdx.x < COLS) UNROLL for (int key = 0; key < KEYS; key += 4) {
                    const Quad<float> weights = *(const Quad<float> *)&scores[first + key];
                    UNROLL for (int e = 0; e < 4; e++)
                        sum = fma(weights.at[e], shared.slabs[uint32_t(first) / KEYS % STAGES][key + e][threadIdx.x], sum);
                }
            }
            results[0] += sum;
            if (threadIdx.x < COLS && side + threadIdx.x < p.width()) p.finish(results, matrix, row, 1, side + threadIdx.x);
            __syncthreads();
        }
    }
}
