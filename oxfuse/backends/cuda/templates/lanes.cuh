// What the lanes of a group do together. A group of 32 is a warp, and any other is a block.
#pragma once
#include "arithmetic.cuh"

template <int LANES> struct Group {
    INLINE int lane() { return LANES == 32 ? threadIdx.x % 32 : threadIdx.x; }

    INLINE void barrier() {
        if constexpr (LANES == 32) __syncwarp();
        else __syncthreads();
    }

    template <class T> INLINE T shuffle(T x, int from) {
        if constexpr (LANES == 32) return from_bits<T>(__shfl_sync(~0u, typename Word<sizeof(T)>::Wide(bits_of(x)), from));
        else return gather(x)[from];
    }

    // In the order of rule 4, which also serves where the order does not matter.
    template <class T, class Step> INLINE T reduce(T x, Step step) {
        if constexpr (LANES == 32) {
            UNROLL for (int half = 16; half; half /= 2) x = step(x, shuffle(x, lane() ^ half));
            return x;
        } else if constexpr (LANES % 32 == 0) {
            const T *own = gather(x) + threadIdx.x % 32;
            x = own[0];
            UNROLL for (int i = 32; i < LANES; i += 32) x = step(x, own[i]);
            return Group<32>::reduce(x, step);
        } else {
            const T *all = gather(x);
            T totals[32];
            UNROLL for (int i = 0; i < 32 && i < LANES; i++) {
                totals[i] = all[i];
                ROLLED for (int j = i + 32; j < LANES; j += 32) totals[i] = step(totals[i], all[j]);
            }
            UNROLL for (int half = 16; half; half /= 2)
                UNROLL for (int i = 0; i < half && i + half < LANES; i++) totals[i] = step(totals[i], totals[i + half]);
            return totals[0];
        }
    }

    // The lanes up to `last`, in ascending order (rule 5).
    template <class T, class Step> INLINE T chain(T x, int last, Step step) {
        const T *all = LANES == 32 ? nullptr : gather(x);
        T total = all ? all[0] : shuffle(x, 0);
        ROLLED for (int i = 1; i < LANES; i++) {
            const T term = all ? all[i] : shuffle(x, i);
            if (i <= last) total = step(total, term);
        }
        return total;
    }

    // Every lane's value. It lies before the kernel's own shared memory, until the next gather.
    template <class T> INLINE const T *gather(T x) {
        T *all = (T *)shared_memory;
        __syncthreads();
        all[threadIdx.x] = x;
        __syncthreads();
        return all;
    }
};

struct Add { template <class T> __forceinline__ T operator()(T a, T b) { return add(a, b); } };
struct Multiply { template <class T> __forceinline__ T operator()(T a, T b) { return multiply(a, b); } };
struct Maximum { template <class T> __forceinline__ T operator()(T a, T b) { return maximum(a, b); } };
struct Minimum { template <class T> __forceinline__ T operator()(T a, T b) { return minimum(a, b); } };
