/* The number that the kernels take from the numerical contract. */
#ifndef OXFUSE_CONTRACT_H
#define OXFUSE_CONTRACT_H

/* The terms in one chain of rule 2, and in one total of rule 4. */
enum { CHUNK = 16384 };

#endif
