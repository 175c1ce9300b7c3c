// A block's threads, and the state of the pass that they share.
//
// Eight warps compute. One more streams weights (ring.cuh), and one tidies up (sweep.cuh).
// Every block keeps its own copy of the pass, and all reach the same decisions from the same votes.
#pragma once
#include "launch.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS;
enum Barrier { COMPUTE_BARRIER = 1, SWEEP_BARRIER, TEAM_BARRIERS };

INLINE int lane() { return thread() & 31; }
INLINE int warp() { return thread() >> 5 & WARPS - 1; }
// The tensor cores see a warp as eight quads. A quad holds one row of an operand.
INLINE int quad() { return lane() / 4; }
INLINE int in_quad() { return lane() % 4; }
INLINE void sync_compute() { sync_threads(COMPUTE_BARRIER, THREADS); }

__host__ __device__ constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int round_up(int a, int b) { return divide_up(a, b) * b; }
__host__ __device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

struct Pass {
  u64 deadline;
  int length;    // of the prompt and the reply so far
  int position;  // of the first token of the pass
  int width;     // tokens in the pass
  int known;     // those of them that are not drafted
  int tokens[MAX_WIDTH];
  bool last;
};
__shared__ Pass pass;

// Every spin asks this, and gives up when it is true. The block then runs on through garbage to the
// end of the pass, so its barriers stay matched. Time only grows, so its vote there is TIMED_OUT,
// and no token of that pass leaves the kernel.
INLINE bool overdue() { return nanoseconds() > pass.deadline; }

// Stages take turns with this. One that follows another kind syncs before it writes.
constexpr int WORKSPACE_BYTES = 18 * 1024;
__shared__ __align__(16) char workspace_bytes[WORKSPACE_BYTES];

template <class Layout> INLINE Layout& workspace() {
  static_assert(sizeof(Layout) <= WORKSPACE_BYTES);
  return *reinterpret_cast<Layout*>(workspace_bytes);
}
