// The ring: shared memory that one warp, the copier, fills with the block's weights, round and round. It
// knows nothing of the model, and copies the runs that the planner (stream.cuh) has queued.
//
// Each side tells the other how many bytes it is through with. The counts wrap, so only their
// differences are compared. A row that starts before the ring's end is never split: it hangs over.
#pragma once
#include "block.cuh"

extern __shared__ __align__(128) char ring_bytes[];

constexpr int QUEUE = 64;  // runs

struct alignas(16) Run {
  const char* from;
  u32 begin, end;  // counts of bytes
  u32 to;          // in the ring
  u32 bytes;
  u32 first;   // bytes before the ring's end. With a stride, those of each row
  u32 stride;  // between its rows in memory, or 0 if it has no gaps
};

struct RingState {
  u32 read[WARPS];
  u32 closed, planned;  // after `read`, so that one load fetches all three
  u32 landed;
  u32 sent, done, full;  // for the planner: runs that were started and that have landed
  u64 run_done[32];
  Run queue[QUEUE];
};
__shared__ RingState ring_state;

INLINE void open_ring() {
  if (thread() >= 32) return;
  if (thread() < OFFSET(RingState, run_done) / 4) reinterpret_cast<u32*>(&ring_state)[thread()] = 0;
  barrier_init(shared_address(ring_state.run_done + thread()), 1);
  fence_copies();
}

INLINE void close_ring() { store_count(shared_address(&ring_state.closed), 1); }

// `at`, brought back into the ring if it has run past the end once.
INLINE u32 wrapped(u32 at) { return min(at, at - launch.ring_bytes); }

INLINE Run queued(u32 number, u32 state = shared_address(&ring_state)) {
  const u32 at = state + OFFSET(RingState, queue) + number % QUEUE * sizeof(Run);
  const uint4 a = load_shared_at(at), b = load_shared_at(at + 16);
  return {reinterpret_cast<const char*>(u64(a.y) << 32 | a.x), a.z, a.w, b.x, b.y, b.z, b.w};
}

// The whole warp must call this. Each lane that is `ready` starts its own run.
INLINE void start_runs(const Run& run, bool ready, u32 ring, u32 barrier, u64 policy) {
  fence_copies();
  if (ready) expect_bytes(barrier, run.bytes);
  const bool whole = ready && !run.stride;
  if (whole && run.first) copy_to_shared(ring + run.to, run.from, run.first, barrier, policy);
  if (whole && run.first < run.bytes)
    copy_to_shared(ring + wrapped(run.to + run.first), run.from + run.first, run.bytes - run.first, barrier, policy);
  // Rows, of which a run has up to eight, go out twice as fast from values that the whole warp shares.
  for (u32 owners = __ballot_sync(ALL_LANES, ready && run.stride); owners; owners &= owners - 1) {
    const bool owner = (owners & -owners) >> lane() & 1;
    const auto of_owner = [&](u32 value) { return __reduce_or_sync(ALL_LANES, owner ? value : 0); };
    const char* from =
        reinterpret_cast<const char*>(u64(of_owner(u64(run.from) >> 32)) << 32 | of_owner(u64(run.from)));
    const u32 width = of_owner(run.first), stride = of_owner(run.stride), its_barrier = of_owner(barrier);
    const u32 to = of_owner(run.to), bytes = of_owner(run.bytes), size = launch.ring_bytes;
    if (elected())
#pragma unroll
      for (u32 row = 0; row < 8; ++row) {
        const u32 at = to + row * width;
        if (row * width >= bytes) break;
        copy_to_shared(ring + (at < size ? at : at - size), from + row * stride, width, its_barrier, policy);
      }
  }
}

// Each lane looks after one of the next 32 runs that have not landed.
//
// Activations queue behind copies in the memory system, so little is kept in flight. A block that is running
// dry may have more, because every other block will be waiting for it.
INLINE void fill_ring() {
  const u32 ring = uniform(shared_address(ring_bytes)), state = uniform(shared_address(&ring_state));
  const u32 width_at = shared_address(&pass.width);
  const u32 my_lane = kept(lane()), watched = kept(my_lane <= WARPS + 1 ? state + my_lane * 4 : width_at);
  const u64 policy = evict_first_policy();
  const auto barrier = [&](u32 run) { return state + OFFSET(RingState, run_done) + run % 32 * 8; };
  const auto has_landed = [&](u32 run) { return barrier_passed(barrier(run), run / 32 % 2); };
  u32 sent = 0, done = 0, landed = 0;
  while (true) {
    const u32 count = load_count(watched), mine = done + my_lane;
    const Run run = queued(mine, state);
    const bool started = int(sent - mine) > 0;
    if (const int arrived = leading_lanes(started && has_landed(mine))) {
      store_count(state + OFFSET(RingState, landed), landed = __shfl_sync(ALL_LANES, run.end, arrived - 1));
      store_count(state + OFFSET(RingState, done), done += arrived);
    }
    const int buffered = __reduce_max_sync(ALL_LANES, my_lane < WARPS ? int(landed - count) : 0);
    const bool waiting = int(__shfl_sync(ALL_LANES, count, WARPS + 1) - mine) > 0 && !started;
    const bool fits = int(run.end - landed) + buffered <= launch.ring_bytes;
    const bool wide = __shfl_sync(ALL_LANES, count, WARPS + 2) > 1;
    const int least = wide ? launch.least_if_wide : launch.least_in_flight;
    const int most = wide ? launch.most_if_wide : launch.most_in_flight;
    const int limit = max(least, most - buffered / 4) + (run.stride ? launch.more_for_rows : 0);
    const u32 ahead = run.begin - landed;  // in flight before it. Half of the run itself counts too
    const bool allowed = waiting && fits && (!ahead || ahead + (run.end - landed) <= 2 * limit);
    const bool ready = my_lane < leading_lanes(started || allowed) && !started;  // none may overtake
    if (mine == sent) store_count(state + OFFSET(RingState, full), waiting && !fits);
    if (const u32 starting = __ballot_sync(ALL_LANES, ready)) {
      start_runs(run, ready, ring, barrier(mine), policy);
      store_count(state + OFFSET(RingState, sent), sent += __popc(starting));
    } else if (__any_sync(ALL_LANES, my_lane == WARPS && count)) {
      break;
    }
  }
  // A copy that landed after the block's exit would write into another kernel's shared memory.
  for (const u64 deadline = nanoseconds() + launch.timeout; done != sent && nanoseconds() < deadline;)
    done += has_landed(done);
}

// A compute warp's place in the ring. Each warp passes every byte, and reads an eighth of them.
class RingReader {
  const u32 ring = uniform(shared_address(ring_bytes));
  const u32 landed_at = uniform(shared_address(&ring_state.landed)),
            read_at = uniform(shared_address(ring_state.read + warp()));
  u32 head = 0, passed = 0, landed = 0;

 public:
  INLINE void await(int bytes) {
    if (int(landed - passed) >= bytes) return;
    Patience patience;
    do landed = uniform(load_count(landed_at));
    while (int(landed - passed) < bytes && !patience.lost());
  }

  INLINE u32 address(u32 offset) const { return ring + wrapped(head + offset); }

  // The next copy must not overtake this warp's reads. Shared memory serves a warp's loads and stores
  // in order, so the count is a plain store. An mbarrier's arrival takes another path, and would need a
  // fence, which also waits for the next input's loads.
  INLINE void release(int bytes) {
    head = wrapped(head + bytes), passed += bytes;
    __syncwarp();
    store_count(read_at, passed);
  }

  // Passes bytes that only other warps read, whether or not they have landed.
  INLINE void skip(u32 bytes) {
    for (; bytes > launch.ring_bytes; bytes -= launch.ring_bytes) passed += launch.ring_bytes;
    release(bytes);
  }
};
