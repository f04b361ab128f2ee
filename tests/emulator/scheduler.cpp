// Runs a grid on one processor: its blocks in turn, and their threads as fibers.

#include <ucontext.h>

#include <cstring>
#include <vector>

#include "host.h"

Index threadIdx, blockIdx, gridDim;

namespace {

constexpr int WARP = 32;
enum State { READY, WAITING, DONE };
struct Copy { void* to; const void* from; int bytes; };
struct Fiber {
    ucontext_t context;
    State state;
    std::vector<Copy> copies;
    char stack[1 << 20];
};

Fiber fibers[WARP];
ucontext_t scheduler;
long long brought[WARP], received[WARP];
const char* fault;

void start(void (*thread)(void*), void* context) {
    thread(context);
    if (!fibers[threadIdx.x].copies.empty()) fault = "a thread ended with copies in flight";
    fibers[threadIdx.x].state = DONE;
}

// Lets the threads go on if they all wait at a barrier.
bool release() {
    for (const Fiber& fiber : fibers)
        if (fiber.state != WAITING) return false;
    for (Fiber& fiber : fibers) fiber.state = READY;
    memcpy(received, brought, sizeof brought);
    return true;
}

void run_block(void (*thread)(void*), void* context) {
    for (int i = 0; i < WARP; ++i) {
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
        for (int i = 0; i < WARP; ++i) {
            threadIdx.x = round % 2 ? WARP - 1 - i : i;
            if (fibers[threadIdx.x].state == READY) swapcontext(&scheduler, &fibers[threadIdx.x].context);
        }
        released = release();
    }
    for (int i = 0; i < WARP; ++i)
        if (fibers[i].state != DONE) fault = "some threads never reached a barrier";
}

}  // namespace

const long long* meet(long long value) {
    Fiber& fiber = fibers[threadIdx.x];
    brought[threadIdx.x] = value;
    fiber.state = WAITING;
    swapcontext(&fiber.context, &scheduler);
    return received;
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
    if (blocks < 1 || threads != WARP) return "an invalid grid";
    if (end - shared > 48 << 10) return "too much shared memory";
    fault = nullptr;
    gridDim.x = blocks;
    for (int block = blocks - 1; block >= 0 && !fault; --block) {  // blocks run in no set order
        blockIdx.x = block;
        if (shared) memset(shared, 0x7f, end - shared);
        run_block(thread, context);
    }
    return fault;
}
