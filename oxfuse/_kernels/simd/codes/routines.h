/* Include this after an instruction set's header, with ROUTINES defined, and these functions:
 *
 * saturated(x, is_signed): four vectors of floats as one of bytes, cast as in rule 11.
 * looked_up(x, table): the entry for each byte of a vector.
 * load_part(from, count), store_part(to, v, count): with WITH_BYTE_MASKS, as below. */

/* The elements that are converted together. */
enum { BLOCK = VECTOR_BYTES };

#ifndef WITH_BYTE_MASKS
/* These touch `count` bytes, which is fewer than a vector's. */
INLINE vi32 load_part(const char *from, int count) { vi32 v = {0}; memcpy(&v, from, count); return v; }
INLINE void store_part(char *to, vi32 v, int count) { memcpy(to, &v, count); }
#endif

/* From here on, `count` is at most BLOCK, and only so many elements are touched. */
INLINE vi32 load_codes(const char *from, int count) {
    return count < BLOCK ? load_part(from, count) : (vi32)load_f32((const float *)from);
}

INLINE void store_codes(char *to, vi32 codes, int count) {
    if (count < BLOCK) store_part(to, codes, count);
    else store_f32((float *)to, (vf32)codes);
}

#define EACH_VECTOR UNROLL for (int i = 0; i < 4; i++)

INLINE void load_reals(vf32 x[4], const char *from, int count) {
    EACH_VECTOR {
        const float *at = (const float *)from + i * LANES_F32;
        const int left = count - i * LANES_F32;
        x[i] = left >= LANES_F32 ? load_f32(at) : left > 0 ? (vf32)load_first(at, left) : (vf32){0};
    }
}

INLINE void store_reals(char *to, const vf32 x[4], int count) {
    EACH_VECTOR {
        float *at = (float *)to + i * LANES_F32;
        const int left = count - i * LANES_F32;
        if (left >= LANES_F32) store_f32(at, x[i]);
        else if (left > 0) store_first(at, (vi32)x[i], left);
    }
}

/* SHIFTED is int8 that then gains 128, to be uint8. As an operand it is int8. */
typedef enum { UNSIGNED, SIGNED, SHIFTED } Codes;

INLINE void decode(vf32 x[4], const char *from, int count, Affine affine, Codes type) {
    const vi32 part = count < BLOCK ? load_part(from, count) : (vi32){0};
    const uint8_t *bytes = count < BLOCK ? (const uint8_t *)&part : (const uint8_t *)from;
    EACH_VECTOR {
        vi32 codes = load_bytes(bytes + i * LANES_F32);
        if (type != UNSIGNED) codes = codes << 24 >> 24;
        x[i] = (__builtin_convertvector(codes, vf32) - affine.zero) * affine.scale;
    }
}

INLINE void encode(char *to, vf32 x[4], int count, const Coding *coding, Codes type) {
    if (coding->has_scale) EACH_VECTOR x[i] /= coding->own.scale;
    EACH_VECTOR x[i] = round_f32(x[i]) + coding->own.zero;
    store_codes(to, saturated(x, type != UNSIGNED) ^ (type == SHIFTED ? (int32_t)0x80808080 : 0), count);
}

/* The result may be exactly an operand of the same item size. Only a sum has `b`. */
#define BLOCK_OF(name) INLINE void name(char *to, const char *a, const char *b, int count, const Coding *coding, Codes type)

BLOCK_OF(quantize) {
    vf32 x[4];
    load_reals(x, a, count);
    encode(to, x, count, coding, type);
}

BLOCK_OF(dequantize) {
    vf32 x[4];
    decode(x, a, count, coding->own, type);
    store_reals(to, x, count);
}

BLOCK_OF(add) {
    vf32 x[4], y[4];
    decode(x, a, count, coding->terms[0], type);
    decode(y, b, count, coding->terms[1], type);
    EACH_VECTOR x[i] += y[i];
    encode(to, x, count, coding, type);
}

BLOCK_OF(translate) { store_codes(to, looked_up(load_codes(a, count), coding->table), count); }

/* Name, what converts a block, the type of the codes, and the item sizes of the operands and of the result. */
#define EACH_ROUTINE(X)                                                                                            \
    X(to_uint8, quantize, UNSIGNED, 4, 1) X(to_int8, quantize, SIGNED, 4, 1) X(to_shifted_int8, quantize, SHIFTED, 4, 1) \
    X(add_to_uint8, add, UNSIGNED, 1, 1) X(add_to_int8, add, SIGNED, 1, 1) X(add_to_shifted_int8, add, SHIFTED, 1, 1)    \
    X(from_uint8, dequantize, UNSIGNED, 1, 4) X(from_int8, dequantize, SIGNED, 1, 4) X(look_up, translate, UNSIGNED, 1, 1)

/* The copies tell the compiler that no store changes them. */
#define DEFINE_ROUTINE(name, block, type, from_size, to_size)                                               \
    static void loop_##name(const Call *given, const Coding *settings) {                                    \
        const Call call = *given;                                                                           \
        const Coding coding = *settings;                                                                    \
        for (ptrdiff_t row = 0; row < call.rows; row++) {                                                   \
            char *to = call.result.data + row * call.result.row;                                            \
            const char *a = call.operands[0].data + row * call.operands[0].row;                             \
            const char *b = call.operands[1].data + row * call.operands[1].row;                             \
            ptrdiff_t j = 0;                                                                                \
            for (; j + BLOCK <= call.cols; j += BLOCK)                                                      \
                block(to + j * to_size, a + j * from_size, b + j * from_size, BLOCK, &coding, type);        \
            if (j < call.cols)                                                                              \
                block(to + j * to_size, a + j * from_size, b + j * from_size, call.cols & (BLOCK - 1), &coding, type); \
        }                                                                                                   \
    }
EACH_ROUTINE(DEFINE_ROUTINE)

#define LIST_ROUTINE(name, ...) {#name, loop_##name},
const NamedCodeRoutine ROUTINES[] = {EACH_ROUTINE(LIST_ROUTINE){NULL, NULL}};
