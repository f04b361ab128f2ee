// Runs a grid on one processor: its blocks in turn, and their threads as fibers.

#include <ucontext.h>

#include <cstring>
#include <vector>

#include "host.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
struct Copy { void* to; const void* from; int bytes; };
struct Fiber {
    ucontext_t context;
    State state;
    std::vector<Copy> copies;
    char stack[1 << 20];
};

Fiber fibers[1024];
ucontext_t scheduler;
long long brought[1024], received[1024];
const char* fault;

void start(void (*thread)(void*), void* context) {
    thread(context);
    if (!fibers[threadIdx.x].copies.empty()) fault = "a thread ended with copies in flight";
    fibers[threadIdx.x].state = DONE;
}

// Lets these threads go on if they all wait at a barrier of this kind.
bool release(int first, int count, State state) {
    for (int i = first; i < first + count; ++i)
        if (fibers[i].state != state) return false;
    for (int i = first; i < first + count; ++i) {
        fibers[i].state = READY;
        received[i] = brought[i];
    }
    return true;
}

void run_block(void (*thread)(void*), void* context, int threads) {
    for (int i = 0; i < threads; ++i) {
        Fiber& fiber = fibers[i];
        getcontext(&fiber.context);
        fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
        fiber.context.uc_link = &scheduler;
        fiber.state = READY;
        fiber.copies.clear();
        makecontext(&fiber.context, (void (*)())start, 2, thread, context);
    }
    // Threads take turns forwards and backwards, so that a race is lost one way or the other.
    for (unsigned round = blockIdx.x, released = true; released; ++round) {
        for (int i = 0; i < threads; ++i) {
            threadIdx.x = round % 2 ? threads - 1 - i : i;
            if (fibers[threadIdx.x].state == READY) swapcontext(&scheduler, &fibers[threadIdx.x].context);
        }
        released = release(0, threads, AT_BLOCK_BARRIER);
        for (int first = 0; first < threads; first += 32) released |= release(first, 32, AT_WARP_BARRIER);
    }
    for (int i = 0; i < threads; ++i)
        if (fibers[i].state != DONE) fault = "some threads never reached a barrier";
}

}  // namespace

const long long* meet(bool whole_block, long long value) {
    Fiber& fiber = fibers[threadIdx.x];
    brought[threadIdx.x] = value;
    fiber.state = whole_block ? AT_BLOCK_BARRIER : AT_WARP_BARRIER;
    swapcontext(&fiber.context, &scheduler);
    return received + threadIdx.x / 32 * 32;
}

void defer_copy(void* to, const void* from, int bytes) {
    if (((size_t)to | (size_t)from) % bytes) fault = "a misaligned copy";
    memset(to, 0x7f, bytes);
    fibers[threadIdx.x].copies.push_back({to, from, bytes});
}

void await_own_copies() {
    for (const Copy& copy : fibers[threadIdx.x].copies) memcpy(copy.to, copy.from, copy.bytes);
    fibers[threadIdx.x].copies.clear();
}

const char* run_grid(void (*thread)(void*), void* context, int blocks, int threads, char* shared, char* end) {
    if (blocks < 1 || threads < 32 || threads > 1024 || threads % 32) return "an invalid grid";
    if (end - shared > 48 << 10) return "too much shared memory";
    fault = nullptr;
    gridDim.x = blocks, blockDim.x = threads;
    for (int block = blocks - 1; block >= 0 && !fault; --block) {  // blocks run in no set order
        blockIdx.x = block;
        if (shared) memset(shared, 0x7f, end - shared);
        run_block(thread, context, threads);
    }
    return fault;
}
