/* Rule 8 by rounding both ends of an estimate's error bound. Include it after routines.h, with POWERS defined. */

/* LOG2's relative error of 2^-45 becomes an absolute one of t, and EXP2M1 adds less than 2^-44. Rule 7's is far
 * smaller. Beyond the clamps every result rounds to zero or infinity. A NaN is in doubt. */
INLINE vi32 power_in_doubt(const float *x, const double *y, ptrdiff_t step, float *powers) {
    vf64 below[2], above[2];
    UNROLL for (int i = 0; i < 2; i++) {
        const vf64 exponent = step ? load_f64(y + i * LANES_F64) : splat_f64(*y);
        const vf64 t = at_least(-160, at_most(130, exponent * binary_logarithm(0, load_widened(x + i * LANES_F64))));
        const vf64 rounded = t + ROUNDER, r = t - (rounded - ROUNDER);
        const vf64 power = (vf64)((vi64)multiply_add(r, POLYNOMIAL(EXP2M1, r), splat_f64(1)) + ((vi64)rounded << 52));
        const vf64 error = power * multiply_add(magnitude(t), splat_f64(0x1p-43), splat_f64(0x1p-43));
        below[i] = power - error, above[i] = power + error;
    }
    const vf32 result = narrow(below[0], below[1]);
    store_f32(powers, result);
    return result != narrow(above[0], above[1]);
}

INTERLEAVED static int estimate_powers(const float *x, const double *y, ptrdiff_t step, float *powers, ptrdiff_t count) {
    vi32 doubt = {0};
    float last_x[BLOCK];
    double last_y[BLOCK];
    for (; count > 0; count -= BLOCK, x += BLOCK, y += BLOCK * step, powers += BLOCK) {
        if (UNLIKELY(count < BLOCK)) {
            for (int i = 0; i < BLOCK; i++) last_x[i] = x[i < count ? i : 0], last_y[i] = y[i < count ? i * step : 0];
            x = last_x, y = last_y;
        }
        UNROLL for (int i = 0; i < BLOCK; i += LANES_F32) doubt |= power_in_doubt(x + i, y + i * step, step, powers + i);
    }
    return !any_lane(doubt);
}

const Powers POWERS = estimate_powers;
