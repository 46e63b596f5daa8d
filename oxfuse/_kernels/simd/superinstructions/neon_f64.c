#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 64
#define INTERPRETER neon_f64_interpreter
#include "interpreter.h"

END_OF_TARGET
#else
#include "superinstructions.h"

const Interpreter neon_f64_interpreter = {0};
#endif
