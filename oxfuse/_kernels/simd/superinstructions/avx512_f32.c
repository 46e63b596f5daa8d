#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 32
#define INTERPRETER avx512_f32_interpreter
#include "interpreter.h"

END_OF_TARGET
#else
#include "superinstructions.h"

const Interpreter avx512_f32_interpreter = {0};
#endif
