/* The transpose that AVX2 and AVX-512 share. Loading in halves saves a round of shuffles. */
enum { SQUARE = 8 };

INLINE void transpose_square(float *to, ptrdiff_t to_row, const float *from, ptrdiff_t from_row) {
    UNROLL for (int half = 0; half < 8; half += 4) {
        __m256 r[4];
        UNROLL for (int i = 0; i < 4; i++)
            r[i] = _mm256_set_m128(_mm_loadu_ps(from + (i + 4) * from_row + half),
                                   _mm_loadu_ps(from + i * from_row + half));
        __m256 a = _mm256_unpacklo_ps(r[0], r[1]), b = _mm256_unpackhi_ps(r[0], r[1]);
        __m256 c = _mm256_unpacklo_ps(r[2], r[3]), d = _mm256_unpackhi_ps(r[2], r[3]);
        _mm256_storeu_ps(to + (half + 0) * to_row, _mm256_shuffle_ps(a, c, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_row, _mm256_shuffle_ps(a, c, 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_row, _mm256_shuffle_ps(b, d, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_row, _mm256_shuffle_ps(b, d, 0xEE));
    }
}
