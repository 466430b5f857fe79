// Runs a kernel's threads on the CPU, one at a time, and switches where threads have to meet.
//
// A wave runs on until it reaches a barrier, and only then the next one. So a missing barrier gives wrong
// results. Programs take their waves in alternating orders, and find LDS full of NaN.
#pragma once

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};

extern "C" char __start_lds[], __stop_lds[];
static __attribute__((section("lds"), used)) char so_that_the_section_exists;

namespace emulator {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 19;

struct Fiber {
  jmp_buf state;
  bool has_begun;
  const char* waits_for;
  unsigned meetings;
};

static Fiber fibers[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static jmp_buf host;
static dim3 thread, program;
static unsigned threads;
static const char* failure;
static void (*run_thread)();
static const char BARRIER[] = "a barrier", END[] = "the end";

[[noreturn]] static void fail(const char* why) {
  failure = why;
  _longjmp(host, 1);
}

[[noreturn]] static void resume(unsigned next) {
  thread.x = next;
  if (fibers[next].has_begun) _longjmp(fibers[next].state, 1);
  fibers[next].has_begun = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[next], 0, STACK_BYTES};
  makecontext(&context, run_thread, 0);
  setcontext(&context);
  __builtin_unreachable();
}

static unsigned lane() { return thread.x % WAVE_LANES; }
static unsigned wave_in_turn(unsigned n) { return program.x % 2 ? threads / WAVE_LANES - 1 - n : n; }

// Returns once the wave has come here, or for BARRIER the program. After END it does not return.
static void meet(const char* what) {
  Fiber& self = fibers[thread.x];
  self.waits_for = what;
  if (_setjmp(self.state)) return;
  unsigned first = thread.x - lane(), turn = wave_in_turn(first / WAVE_LANES);
  if (lane() && fibers[first].waits_for != what) fail("the lanes of a wave wait for different things");
  if (lane() < WAVE_LANES - 1) resume(thread.x + 1);
  if (what != BARRIER && what != END) resume(first);
  if (turn && fibers[wave_in_turn(0) * WAVE_LANES].waits_for != what) fail("not all waves reach a barrier");
  if (turn < threads / WAVE_LANES - 1) resume(wave_in_turn(turn + 1) * WAVE_LANES);
  if (what == END) _longjmp(host, 1);
  resume(wave_in_turn(0) * WAVE_LANES);
}

// Each lane's `x`, by lane. A lane may be one meeting ahead of the others, so there are two tables.
template <class T> static const T* of_all_lanes(const char* instruction, const T& x) {
  static T tables[2][WAVE_LANES];
  T* table = tables[fibers[thread.x].meetings++ % 2];
  table[lane()] = x;
  meet(instruction);
  return table;
}

// A GPU promises no order of programs. This one is neither rising nor falling.
template <class Call> static void run_grid(unsigned programs, unsigned threads_each, Call call) {
  static Call* current;
  current = &call, threads = threads_each, failure = nullptr;
  run_thread = [] { (*current)(), meet(END); };
  for (volatile unsigned n = 0; n < programs && !failure; n = n + 1) {
    program.x = n % 2 ? n / 2 : programs - 1 - n / 2;
    memset(fibers, 0, threads * sizeof(Fiber));
    memset(__start_lds, 0xFF, __stop_lds - __start_lds);
    if (!_setjmp(host)) resume(wave_in_turn(0) * WAVE_LANES);
  }
}

static float from_bf16(unsigned short bits) { return __builtin_bit_cast(float, unsigned(bits) << 16); }

}  // namespace emulator

// What -fsanitize=alignment calls. A GPU faults on such an access, or reads other bytes.
extern "C" __attribute__((weak, visibility("hidden"))) void __ubsan_handle_type_mismatch_minimal() {
  emulator::fail("an access is not aligned");
}
extern "C" __attribute__((weak, visibility("hidden"))) void __ubsan_handle_alignment_assumption_minimal() {
  __ubsan_handle_type_mismatch_minimal();
}
