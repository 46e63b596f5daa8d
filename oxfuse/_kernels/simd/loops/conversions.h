/* The casts between widths that quantized and half-precision models, powers and indices spend their time in.
 * elementwise.h has those within one width, and casts.pyx all the others. */
#include "loops.h"
#include "real.h"

/* LANES elements. */
typedef void Conversion(char *to, const char *from);

INLINE void convert(const Call *call, Conversion *conversion, int from_size, int to_size) {
    Call flat = flattened(call, 1, &from_size);
    for (; flat.rows > 0; flat.rows--, flat.result.data += flat.result.row, flat.operands[0].data += flat.operands[0].row) {
        const char *from = flat.operands[0].data;
        char *to = flat.result.data, before[LANES * 8], after[LANES * 8];
        const int stretched = flat.operands[0].step == 0;
        if (UNLIKELY(stretched)) {
            for (int i = 0; i < LANES; i++) memcpy(before + i * from_size, from, from_size);
            from = before;
        }
        ptrdiff_t count = flat.cols;
        for (; count >= LANES; count -= LANES, to += LANES * to_size, from += stretched ? 0 : LANES * from_size)
            conversion(to, from);
        if (count == 0) continue;
        if (!stretched) memcpy(memset(before, 0, LANES * from_size), from, count * from_size);
        conversion(after, before);
        memcpy(to, after, count * to_size);
    }
}

INLINE void saturate(char *to, const char *from, float low, float high) {
    vreal x = load(from, LANES);
    x = smaller(larger((vreal)((vword)x & (x == x)), splat(low)), splat(high));
    store_bytes((uint8_t *)to, __builtin_convertvector(x, vi32));
}

INLINE void float32_to_uint8(char *to, const char *from) { saturate(to, from, 0, 255); }
INLINE void float32_to_int8(char *to, const char *from) { saturate(to, from, -128, 127); }
INLINE void store_as_floats(char *to, vi32 x) { store(to, __builtin_convertvector(x, vf32), LANES); }
INLINE void uint8_to_float32(char *to, const char *from) { store_as_floats(to, load_bytes((const uint8_t *)from)); }
INLINE void int8_to_float32(char *to, const char *from) { store_as_floats(to, load_bytes((const uint8_t *)from) << 24 >> 24); }

INLINE void float32_to_float64(char *to, const char *from) {
    UNROLL for (int i = 0; i < LANES; i += LANES_F64) store_f64((double *)to + i, load_widened((const float *)from + i));
}

INLINE void float64_to_float32(char *to, const char *from) {
    store(to, narrow(load_f64((const double *)from), load_f64((const double *)from + LANES_F64)), LANES);
}

/* For casts that C defines as the contract does. */
#define PLAIN_CONVERSION(name, source, target)                                       \
    INLINE void name(char *to, const char *from) {                                   \
        typedef target Targets __attribute__((vector_size(LANES * sizeof(target)))); \
        source x __attribute__((vector_size(LANES * sizeof(source))));               \
        memcpy(&x, from, sizeof x);                                                  \
        Targets y = __builtin_convertvector(x, Targets);                             \
        memcpy(to, &y, sizeof y);                                                    \
    }
PLAIN_CONVERSION(int32_to_int64, int32_t, int64_t)
PLAIN_CONVERSION(uint32_to_int64, uint32_t, int64_t)
PLAIN_CONVERSION(int64_to_int32, int64_t, int32_t)
PLAIN_CONVERSION(int64_to_uint32, int64_t, uint32_t)
PLAIN_CONVERSION(uint32_to_float32, uint32_t, float)
PLAIN_CONVERSION(int32_to_float64, int32_t, double)

/* Where no instruction converts float16, casts.pyx does. */
#ifdef WITH_FLOAT16
INLINE void float16_to_float32(char *to, const char *from) { store(to, load_halves(from), LANES); }
INLINE void float32_to_float16(char *to, const char *from) { store_halves(to, load(from, LANES)); }
#define EACH_OF_FLOAT16(X) X(float16_to_float32, 2, 4) X(float32_to_float16, 4, 2)
#else
#define EACH_OF_FLOAT16(X)
#endif

/* Name, and the item sizes of the operand and the result. */
#define EACH_CONVERSION(X)                                                                   \
    EACH_OF_FLOAT16(X)                                                                       \
    X(float32_to_uint8, 4, 1) X(float32_to_int8, 4, 1) X(float32_to_float64, 4, 8)           \
    X(uint8_to_float32, 1, 4) X(int8_to_float32, 1, 4) X(float64_to_float32, 8, 4)         \
    X(int32_to_int64, 4, 8) X(uint32_to_int64, 4, 8) X(int32_to_float64, 4, 8)               \
    X(int64_to_int32, 8, 4) X(int64_to_uint32, 8, 4) X(uint32_to_float32, 4, 4)

#define DEFINE_CONVERSION(name, from_size, to_size) \
    static void loop_##name(const Call *call) { convert(call, name, from_size, to_size); }
EACH_CONVERSION(DEFINE_CONVERSION)
