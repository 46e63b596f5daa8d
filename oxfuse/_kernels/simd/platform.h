/* What differs between processors outside the kernels: features, the floating-point mode, spinning. */
#ifndef OXFUSE_PLATFORM_H
#define OXFUSE_PLATFORM_H

#include <stdint.h>

/* Into the second-level cache. Any address will do. */
static inline void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

#if defined(__x86_64__) && defined(__linux__) && (defined(__clang__) ? __clang_major__ >= 12 : __GNUC__ >= 11)
#define WITH_AMX
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux's names are ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. Older headers lack them. */
enum { GET_SUPPORTED_STATES = 0x1021, REQUEST_STATE = 0x1023, TILE_DATA = 18 };

/* Whether the processor multiplies tiles of bytes, and the system can save them. It changes nothing. */
static inline int cpu_has_amx(void) {
    unsigned a, b, c, d;
    uint64_t supported = 0;
    if (!__builtin_cpu_supports("avx512vnni") || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || (d >> 24 & 3) != 3) return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a >> 17 & 3) == 3 && syscall(SYS_arch_prctl, GET_SUPPORTED_STATES, &supported) == 0 && supported >> TILE_DATA & 1;
}

/* For every thread of the process, and its forks. Linux refuses if a signal stack has no room for the tiles. */
static inline int request_amx(void) { return syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0; }
#else
static inline int cpu_has_amx(void) { return 0; }
static inline int request_amx(void) { return 0; }
#endif

#if defined(__x86_64__)

static inline int cpu_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static inline int cpu_has_avx512(void) {
    return cpu_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

static inline int cpu_has_vnni(void) { return cpu_has_avx512() && __builtin_cpu_supports("avx512vnni"); }
static inline int cpu_has_neon(void) { return 0; }
static inline int cpu_has_i8mm(void) { return 0; }

/* Round to nearest, keep subnormals, trap nothing. */
#define IEEE_MODE 0x1F80

static inline uint64_t get_float_mode(void) {
    uint32_t mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}

static inline void set_float_mode(uint64_t mode) {
    uint32_t word = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

/* The processor notes when an operation meets a subnormal, which is slow. */
enum { SUBNORMAL_FLAG = 2 };

/* Whether that has happened since the last call. */
static inline int take_subnormal_flag(void) {
    const uint64_t mode = get_float_mode();
    if (mode & SUBNORMAL_FLAG) set_float_mode(mode ^ SUBNORMAL_FLAG);
    return (mode & SUBNORMAL_FLAG) != 0;
}

static inline void raise_subnormal_flag(void) { set_float_mode(get_float_mode() | SUBNORMAL_FLAG); }
static inline void spin_pause(void) { __asm__ volatile("pause"); }

#elif defined(__aarch64__)

static inline int cpu_has_avx2(void) { return 0; }
static inline int cpu_has_avx512(void) { return 0; }
static inline int cpu_has_vnni(void) { return 0; }
static inline int cpu_has_neon(void) { return 1; }

/* ARM's counterpart of VNNI. Only the operating system may ask the processor. */
#ifdef __APPLE__
#include <sys/sysctl.h>

static inline int cpu_has_i8mm(void) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname("hw.optional.arm.FEAT_I8MM", &present, &size, NULL, 0) == 0 && present;
}
#else
#include <sys/auxv.h>

static inline int cpu_has_i8mm(void) { return getauxval(AT_HWCAP2) >> 13 & 1; /* HWCAP2_I8MM */ }
#endif

#define IEEE_MODE 0

static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}

static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
static inline int take_subnormal_flag(void) { return 0; } /* Subnormals cost no time here. */
static inline void spin_pause(void) { __asm__ volatile("isb"); }

#else
#error "oxfuse builds on x86-64 and AArch64"
#endif

#endif
