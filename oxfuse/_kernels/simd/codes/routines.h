/* Include this after an instruction set's header, with ROUTINES defined, and these two functions:
 *
 * store_saturated(to, x, is_signed, flip): four vectors of floats as bytes, cast as in rule 11 and then XORed
 *     with `flip`.
 * look_up_bytes(to, from, table): table[byte] for VECTOR_BYTES bytes. */

enum { BLOCK = VECTOR_BYTES };

/* BLOCK elements. The result may be exactly an operand of the same item size. */
typedef void Conversion(char *to, const char *from, Coding coding);

INLINE void convert(char *to, const char *from, ptrdiff_t count, Coding coding, Conversion *conversion, int from_size,
                    int to_size) {
    for (; count >= BLOCK; count -= BLOCK, to += BLOCK * to_size, from += BLOCK * from_size) conversion(to, from, coding);
    if (count == 0) return;
    char before[BLOCK * 4], after[BLOCK * 4];
    memcpy(memset(before, 0, BLOCK * from_size), from, count * from_size);
    conversion(after, before, coding);
    memcpy(to, after, count * to_size);
}

INLINE void encode(char *to, const char *from, Coding coding, int is_signed, uint8_t flip) {
    vf32 x[4];
    UNROLL for (int i = 0; i < 4; i++) x[i] = load_f32((const float *)from + i * LANES_F32);
    if (coding.has_scale) UNROLL for (int i = 0; i < 4; i++) x[i] /= coding.scale;
    UNROLL for (int i = 0; i < 4; i++) x[i] = round_f32(x[i]) + coding.zero;
    store_saturated(to, x, is_signed, flip);
}

INLINE void decode(char *to, const char *from, Coding coding, int is_signed) {
    UNROLL for (int i = 0; i < BLOCK; i += LANES_F32) {
        vi32 codes = load_bytes((const uint8_t *)from + i);
        if (is_signed) codes = codes << 24 >> 24;
        store_f32((float *)to + i, (__builtin_convertvector(codes, vf32) - coding.zero) * coding.scale);
    }
}

/* Name, the item sizes of the operand and the result, and what converts a block. */
#define EACH_ROUTINE(X)                                        \
    X(to_uint8, 4, 1, encode(to, from, coding, 0, 0))          \
    X(to_int8, 4, 1, encode(to, from, coding, 1, 0))           \
    X(to_shifted_int8, 4, 1, encode(to, from, coding, 1, 128)) \
    X(from_uint8, 1, 4, decode(to, from, coding, 0))           \
    X(from_int8, 1, 4, decode(to, from, coding, 1))            \
    X(look_up, 1, 1, look_up_bytes(to, from, coding.table))

#define DEFINE_ROUTINE(name, from_size, to_size, conversion)                                 \
    INLINE void block_##name(char *to, const char *from, Coding coding) { conversion; }      \
    static void row_##name(char *to, const char *from, ptrdiff_t count, const Coding *coding) { \
        convert(to, from, count, *coding, block_##name, from_size, to_size);                 \
    }
EACH_ROUTINE(DEFINE_ROUTINE)

#define LIST_ROUTINE(name, ...) {#name, row_##name},
const NamedCodeRoutine ROUTINES[] = {EACH_ROUTINE(LIST_ROUTINE){NULL, NULL}};
