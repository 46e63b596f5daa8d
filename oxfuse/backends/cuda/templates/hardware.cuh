// Types, and the few operations that need an instruction of their own.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;

#define INLINE static __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

extern __shared__ __align__(32) char shared_memory[];

INLINE void prefetch(const float *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

INLINE float from_float16(uint16_t x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
    return y;
}

INLINE uint16_t to_float16(float x) {
    uint16_t y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
}

#if __CUDA_ARCH__ >= 800
// These propagate NaN and order -0 below +0, as rule 9 does.
INLINE float maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// `bits & mask | others`, which the compiler would make two instructions of.
INLINE uint32_t masked_into(uint32_t bits, uint32_t mask, uint32_t others) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(others));
    return bits;
}

// On tensor cores, a warp adds the product of uint8[8, 16] and int8[16, 8] to sums that wrap. Lane 4 i + j brings
// the terms from 4 j on of row i and of column i, and has the sums of row i in the columns 2 j and 2 j + 1.
INLINE void multiply_bytes(uint32_t &even, uint32_t &odd, uint32_t left, uint32_t right) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(even), "+r"(odd) : "r"(left), "r"(right));
}

// A kernel may start while the one before it runs. This waits for that one's end, and lets the next one start.
INLINE void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Stops the compiler from taking an address apart, and putting it together again in every turn of a loop.
template <class T> INLINE void keep_whole(T *&address) { asm("" : "+l"(address)); }

// Starts a copy to shared memory that converts the type. Unless `valid`, it reads nothing and writes zero.
template <class To, class From> INLINE void start_copy(To *to, const From *from, bool valid) {
#if __CUDA_ARCH__ >= 800
    const uint32_t address = __cvta_generic_to_shared(to), bytes = valid ? sizeof(To) : 0;
    if constexpr (sizeof(From) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes));
    else if constexpr (sizeof(From) == sizeof(To))
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(sizeof(To)), "r"(bytes));
    else
#endif
        *to = valid ? To(*from) : To();
}

// Ends a batch of this thread's copies.
INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until no more than the last PENDING batches are under way.
template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
