// As much of CUDA as the kernels use, for g++. Each thread of a one-warp block is a fiber that runs
// until it meets a barrier, so a missing barrier or a missing wait for a copy gives a wrong answer.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ __attribute__((section("shared_memory"))) static

#define fma __builtin_fma
#define fabs __builtin_fabs
#define sqrt __builtin_sqrt
#define exp __builtin_exp
#define log __builtin_log
#define log1p __builtin_log1p
#define expm1 __builtin_expm1
#define sin __builtin_sin
#define cos __builtin_cos
#define atan __builtin_atan
#define floor __builtin_floor

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, gridDim;

// Waits for the other threads of the warp, and returns what each of them brought.
const long long* meet(long long brought);
void defer_copy(void* to, const void* from, int bytes);
void await_own_copies();

template <class T> void begin_copy(T* to, const T* from) { defer_copy(to, from, sizeof(T)); }
inline unsigned own_lane() { return threadIdx.x; }
inline void __syncwarp() { meet(0); }

inline bool __any_sync(unsigned, bool vote) {
    const long long* votes = meet(vote);
    for (int lane = 0; lane < 32; ++lane)
        if (votes[lane]) return true;
    return false;
}

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T atomicAdd(T* at, T more) { return (*at += more) - more; }
template <class T> void atomicMin(T* at, T other) { *at = min(*at, other); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));
const char* run_grid(void (*thread)(void*), void* context, int blocks, int threads, char* shared, char* end);

// Like the driver, read each parameter from eight bytes, and trust the caller about their types.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), const long long* values, int count, int blocks, int threads) {
    if (count != sizeof...(Parameters)) return "the wrong number of arguments";
    struct Call { Call(decltype(kernel) kernel, Parameters... values) { kernel(values...); } };
    auto thread = [=]() { const long long* next = values; Call{kernel, (Parameters)*next++...}; };
    return run_grid([](void* context) { (*(decltype(thread)*)context)(); }, &thread, blocks, threads,
                    __start_shared_memory, __stop_shared_memory);
}
