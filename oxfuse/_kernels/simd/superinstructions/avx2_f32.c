#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 32
#define INTERPRETER avx2_f32_interpreter
#include "interpreter.h"

END_OF_TARGET
#else
#include "superinstructions.h"

const Interpreter avx2_f32_interpreter = {0};
#endif
