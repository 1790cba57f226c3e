// Runs the threads of a block as coroutines, and checks each access to device memory.
#include <setjmp.h>
#include <ucontext.h>

struct Index { unsigned x; };
struct Thread {
  jmp_buf place;
  ucontext_t context;
  bool started, running;
  unsigned barriers, exchanges;
  unsigned long long offered[2];
  alignas(16) char stack[1 << 18];
};
static Thread threads[256];
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** arguments;
static unsigned block_size;
static unsigned long long progress, memory, memory_size;
static const char *allocated, *fault;

extern "C" {
Index threadIdx, blockIdx, gridDim;

static void yield() {
  if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void fail(const char* reason) {
  fault = reason;
  _longjmp(scheduler, 1);
}

static void serve() {
  for (;;) {
    kernel(arguments);
    threads[threadIdx.x].running = false;
    progress++;
    yield();
  }
}

__attribute__((noinline)) static void resume(unsigned number) {
  Thread& thread = threads[threadIdx.x = number];
  if (_setjmp(scheduler)) return;
  if (thread.started) _longjmp(thread.place, 1);
  thread.started = true;
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
  makecontext(&thread.context, serve, 0);
  setcontext(&thread.context);
}

void __syncthreads() {
  const unsigned count = ++threads[threadIdx.x].barriers;
  progress++;
  for (unsigned other = 0; other < block_size; other++)
    while (threads[other].barriers < count) yield();
}

unsigned long long exchange(unsigned mask, unsigned long long value, int lane) {
  Thread *own = threads + threadIdx.x, *warp = own - threadIdx.x % 32;
  if (!(mask >> threadIdx.x % 32 & mask >> lane & 1)) fail("a lane of a shuffle is not in its mask");
  const unsigned count = ++own->exchanges;
  own->offered[count % 2] = value;
  progress++;
  for (int other = 0; other < 32; other++)
    while (mask >> other & 1 && warp[other].exchanges < count) yield();
  return warp[lane].offered[count % 2];
}

// Each warp runs as far as it can, and in either direction, so that a missing barrier gives a wrong result.
static void run_block(bool backwards) {
  for (unsigned at = 0; at < block_size; at++) {
    threads[at].running = true;
    threads[at].barriers = threads[at].exchanges = 0;
  }
  for (bool unfinished = true; unfinished && !fault;) {
    const unsigned long long at_start = progress;
    for (unsigned first = 0; first < block_size; first += 32)
      for (unsigned long long before = -1; before != progress;) {
        before = progress;
        for (unsigned at = first; at < first + 32 && at < block_size && !fault; at++)
          if (const unsigned number = backwards ? block_size - 1 - at : at; threads[number].running) resume(number);
      }
    unfinished = false;
    for (unsigned at = 0; at < block_size; at++) unfinished |= threads[at].running;
    if (unfinished && progress == at_start && !fault) fault = "threads wait for one that never comes";
  }
}

const char* launch(void (*code)(void**), void** given, unsigned blocks, unsigned size, bool backwards) {
  kernel = code, arguments = given, gridDim.x = blocks, block_size = size, fault = nullptr;
  for (unsigned at = 0; at < blocks && !fault; at++) {
    blockIdx.x = backwards ? blocks - 1 - at : at;
    run_block(backwards);
  }
  if (fault)
    for (Thread& thread : threads) thread.started = false;
  return fault;
}

void set_memory(unsigned long long start, unsigned long long size, const char* map) {
  memory = start, memory_size = size, allocated = map;
}

// The compiler's address sanitizer calls these before each access.
static inline void check(unsigned long long address, unsigned long long size) {
  if (address < 1 << 16) fail("an access through a null pointer");
  if (address - memory >= memory_size) return;
  if (address % size) fail("a misaligned access");
  if (!allocated[address - memory] || !allocated[address - memory + size - 1]) fail("an access out of bounds");
}
#define CHECKS(size) \
  void __asan_load##size##_noabort(unsigned long long address) { check(address, size); } \
  void __asan_store##size##_noabort(unsigned long long address) { check(address, size); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __asan_loadN_noabort(unsigned long long address, unsigned long long size) { check(address, size); }
void __asan_storeN_noabort(unsigned long long address, unsigned long long size) { check(address, size); }
}
