#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 32
#define INTERPRETER neon_f32_interpreter
#include "interpreter.h"

END_OF_TARGET
#else
#include "superinstructions.h"

const Interpreter neon_f32_interpreter = {0};
#endif
