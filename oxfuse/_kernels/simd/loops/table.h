/* Every loop for one width. Include it after an instruction set's header, with REAL_BITS and LOOPS defined. */
#include "columns.h"
#include "elementwise.h"
#include "reductions.h"

#if REAL_BITS == 32
#include "conversions.h"

/* A copy from dense columns to dense rows, with at least 8 of each. A square that would cross an
 * edge moves back, and copies some elements again. */
static void loop_transpose(const Call *call) {
    const ptrdiff_t rows = call->rows, cols = call->cols;
    const ptrdiff_t to_row = call->result.row / SIZE, from_col = call->operands[0].step / SIZE;
    float *to = (float *)call->result.data;
    const float *from = (const float *)call->operands[0].data;
    /* A band is a cache line of each column, so that no line is fetched twice. */
    enum { BAND = 64 / SIZE };
    for (ptrdiff_t band = 0; band < rows; band += BAND)
        for (ptrdiff_t col = 0; col < cols; col += SQUARE)
            for (ptrdiff_t row = band; row < band + BAND && row < rows; row += SQUARE) {
                ptrdiff_t i = row + SQUARE > rows ? rows - SQUARE : row;
                ptrdiff_t j = col + SQUARE > cols ? cols - SQUARE : col;
                transpose_square(to + i * to_row + j, to_row, from + j * from_col + i, from_col);
            }
}
#endif

#define LIST_LOOP(name, ...) {#name, loop_##name},
const NamedLoop LOOPS[] = {
    EACH_ELEMENTWISE(LIST_LOOP)
    {"maximum", loop_maximum},
    {"minimum", loop_minimum},
    EACH_REDUCTION(LIST_LOOP)
    EACH_DOWN_COLUMNS(LIST_LOOP)
#if REAL_BITS == 32
    EACH_CONVERSION(LIST_LOOP)
    {"add_widened", loop_add_widened},
    {"transpose", loop_transpose},
#endif
    {NULL, NULL},
};
