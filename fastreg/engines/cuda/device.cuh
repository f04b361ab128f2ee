// What every kernel starts from. A block is one warp, and each of its lanes serves one task.

typedef long long i64;

constexpr int WARP = 32;
#define ALL_LANES 0xffffffff

#ifdef __CUDACC__  // the tests emulate these three
// Volatile, or the compiler keeps all that follows from it in registers, throughout the kernel.
__device__ __forceinline__ unsigned own_lane() {
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

// A copy from global to shared memory that holds no register while it is in flight.
template <class T>
__device__ __forceinline__ void begin_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::
                 "r"((unsigned)__cvta_generic_to_shared(to)),
                 "l"(__cvta_generic_to_global(from)), "n"(sizeof(T)));
#else
    *to = *from;
#endif
}

__device__ __forceinline__ void await_own_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif

__device__ __forceinline__ void await_copies() {
    await_own_copies();
    __syncwarp();
}

// A fit, or one piece of a long one.
struct Task {
    i64 index;     // among all tasks, chosen or not
    i64 fit;       // among the fits that the tasks serve
    i64 position;  // of that fit in the chunk
    i64 rank;      // among the fit's pieces
    i64 spacing;   // of those, in `index`
    i64 fit_rows;
    i64 start;
    int rows;
};

// The fields are those of `Tasks` in tasks.py.
struct Tasks {
    i64 size, fits, rows, piece;
    const i64 *positions, *starts, *lengths, *first_pieces, *chosen;

    __device__ __forceinline__ i64 count() const { return chosen ? chosen[0] : size; }

    __device__ __forceinline__ Task operator[](i64 i) const {
        Task task;
        task.index = task.fit = chosen ? chosen[1 + i] : i;
        task.rank = 0;
        task.spacing = first_pieces ? 1 : fits;
        if (first_pieces) {
            task.fit = 0;
            for (i64 end = fits; end - task.fit > 1;) {
                const i64 middle = (task.fit + end) / 2;
                if (first_pieces[middle] <= task.index) task.fit = middle;
                else end = middle;
            }
            task.rank = task.index - first_pieces[task.fit];
        } else if (task.index >= fits) {  // neighbours take the same rows of neighbouring fits
            task.rank = task.index / fits;
            task.fit = task.index - task.rank * fits;
        }
        task.position = positions ? positions[task.fit] : task.fit;
        task.fit_rows = lengths ? lengths[task.fit] : rows;
        task.start = (starts ? starts[task.fit] : 0) + task.rank * piece;
        task.rows = (int)min(piece, task.fit_rows - task.rank * piece);
        return task;
    }
};

template <class T>
__device__ __forceinline__ const T* moved(const T* pointer, i64 bytes) {
    return (const T*)((const char*)pointer + bytes);
}

// ROWS rows of one array for each of a warp's tasks. TEAM adjacent lanes fetch one task's values
// together, in the order that they have in memory, and then each lane reads those of its own task.
template <class T, int ROWS, int WIDTH, int TEAM, bool BY_COLUMN>
struct Tile {
    // An odd number of words or doubles, so that the lanes read from different banks.
    static constexpr int PITCH = ROWS * WIDTH + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);
    static constexpr int BATCH = TEAM < 4 ? TEAM : 4;

    const T* origins[WARP];
    T values[WARP * PITCH];

    __device__ __forceinline__ T own(int row, int column) const {
        return values[threadIdx.x * PITCH + row * WIDTH + column];
    }

    // Begin to copy each task's rows from `first` on, or those that the tile `order` names.
    __device__ __forceinline__ void fetch(
        const int* rows, int first, const i64* order, i64 row_stride, i64 column_stride
    ) {
        const unsigned lane = own_lane();
#pragma unroll 1
        for (int i = lane % TEAM; i < ROWS * WIDTH; i += TEAM) {
            const int row = BY_COLUMN ? i % ROWS : i / WIDTH;
            const int column = BY_COLUMN ? i / ROWS : i % WIDTH;
            const i64 offset = column * column_stride + (order ? 0 : (first + row) * row_stride);
#pragma unroll 2
            for (int turn = 0; turn < TEAM; turn += BATCH) {
                const int task = turn * (WARP / TEAM) + lane / TEAM;
                const T* from[BATCH];
                bool wanted[BATCH];
#pragma unroll
                for (int j = 0; j < BATCH; ++j) {
                    const int other = task + j * (WARP / TEAM);
                    wanted[j] = first + row < rows[other];
                    from[j] = moved(origins[other], offset);
                    if (order) from[j] = moved(from[j], order[other * (ROWS + 1) + row] * row_stride);
                }
                copy(values + task * PITCH + row * WIDTH + column, from, wanted);
            }
        }
    }

    static __device__ __forceinline__ void copy(T* to, const T* const* from, const bool* wanted) {
        constexpr int STEP = WARP / TEAM * PITCH;
        if constexpr (sizeof(T) >= 4) {
#pragma unroll
            for (int j = 0; j < BATCH; ++j)
                if (wanted[j]) begin_copy(to + j * STEP, from[j]);
        } else {  // too small for an asynchronous copy: at least let the loads overlap
            T loaded[BATCH];
#pragma unroll
            for (int j = 0; j < BATCH; ++j) loaded[j] = wanted[j] ? *from[j] : T();
#pragma unroll
            for (int j = 0; j < BATCH; ++j) to[j * STEP] = loaded[j];
        }
    }
};

// A task's values, and any counts, for their median. The lanes sort by Batcher's merge exchange,
// whose comparisons do not depend on the data, so that their uses of local memory coalesce.
template <int CAPACITY, int COLUMNS>
struct Ranking {
    double columns[COLUMNS][CAPACITY];

    __device__ __forceinline__ void sort(int rows) {
#pragma unroll 1
        for (int bit = CAPACITY / 2; bit; bit /= 2) {
            exchange(rows, bit, 0, bit);
#pragma unroll 1
            for (int span = CAPACITY / 2; span > bit; span /= 2) exchange(rows, bit, bit, span - bit);
        }
    }

    __device__ __forceinline__ void exchange(int rows, int bit, int first, int distance) {
        for (int i = first; i + distance < rows; i = (((i | bit) + 1) & ~bit) | first) {
            if (columns[0][i] <= columns[0][i + distance]) continue;
            for (auto& column : columns) {
                const double greater = column[i];
                column[i] = column[i + distance];
                column[i + distance] = greater;
            }
        }
    }

    // The last of the sorted values that has at most this count before it.
    __device__ __forceinline__ double last_within(double limit, int rows) const {
        if (!rows) return __longlong_as_double(0x7ff0000000000000LL);
        if constexpr (COLUMNS == 1) return columns[0][(int)limit];
        int i = 0;
        for (double before = 0; i + 1 < rows && (before += columns[COLUMNS - 1][i]) <= limit;) ++i;
        return columns[0][i];
    }
};

// Turns each lane's values into writes by adjacent lanes to adjacent addresses.
template <int CAPACITY>
struct Outbox {
    i64 places[WARP];  // each lane's record, or -1
    double values[WARP * (CAPACITY | 1)];

    // It reads the lane's place again, so that no register need hold it through the finish.
    template <class T, class Value>
    __device__ __forceinline__ void send_one(T* records, Value own) {
        const i64 place = places[own_lane()];
        if (place >= 0) records[place] = own;
    }

    template <int COUNT, class T>
    __device__ __forceinline__ void send(T* records, int width, const double (&own)[COUNT]) {
        const unsigned lane = own_lane();
        __syncwarp();
#pragma unroll
        for (int j = 0; j < COUNT; ++j) values[lane * (COUNT | 1) + j] = own[j];
        __syncwarp();
#pragma unroll 4
        for (unsigned turn = 0; turn < COUNT; ++turn) {
            const unsigned task = (turn * WARP + lane) / COUNT, j = (turn * WARP + lane) % COUNT;
            const T value = values[task * (COUNT | 1) + j];
            if (places[task] >= 0) records[places[task] * width + j] = value;
        }
    }
};
