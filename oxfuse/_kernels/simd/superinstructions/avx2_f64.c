#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 64
#define INTERPRETER avx2_f64_interpreter
#include "interpreter.h"

END_OF_TARGET
#else
#include "superinstructions.h"

const Interpreter avx2_f64_interpreter = {0};
#endif
