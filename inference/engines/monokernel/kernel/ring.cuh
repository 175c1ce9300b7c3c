// The weight stream. A block's share of every matrix lies in one run of bytes, in the order of use.
// One warp copies it round and round into a ring in shared memory. That warp knows nothing of the
// model, so it runs ahead across layers and passes, and never waits for activations.
//
// Each side tells the other how many bytes it is through with. The counts wrap, so only their
// differences are compared.
#pragma once
#include "block.cuh"

extern __shared__ __align__(128) char ring_bytes[];

struct RingState {
  u32 read[WARPS];
  u32 landed;
  u32 closed;
  uint4 probe;
  u64 copy_done[32];  // a barrier for each lane that can have a copy in flight
};
__shared__ RingState ring_state;

INLINE void open_ring() {
  if (thread() >= 32) return;
  ring_state.read[lane() % WARPS] = ring_state.landed = ring_state.closed = 0;
  barrier_init(shared_address(ring_state.copy_done + lane()), 1);
  fence_copies();
}

INLINE void close_ring() { store_count(shared_address(&ring_state.closed), 1); }

// `at`, brought back into a cycle that it may have run past once.
INLINE u32 wrapped(u32 at, u32 size) { return min(at, at - size); }

// Few copies are kept in flight, because activations queue behind them in the memory system.
// When the ring is full the stream goes on into L2, so that memory stays busy through a long wait.
// Nothing says when a prefetch has landed, so those are paced by the clock, at the memory's own rate.
INLINE void fill_ring() {
  const char* stream = launch.stream + launch.stream_starts[blockIdx.x];
  const u32 length = launch.stream_starts[blockIdx.x + 1] - launch.stream_starts[blockIdx.x];
  const u32 ring = uniform(shared_address(ring_bytes)), state = uniform(shared_address(&ring_state));
  const u32 mine = kept(lane()), done = state + OFFSET(RingState, copy_done) + mine * 8;
  const u64 policy = evict_first_policy(), normal = evict_normal_policy();
  const u32 cycles_per_copy = launch.pace * (float(launch.stream_starts[BLOCKS]) / BLOCKS / length), size = launch.copy_bytes;
  const u32 cycles_per_prefetch = launch.prefetch_pace * (float(launch.stream_starts[BLOCKS]) / BLOCKS / length);
  u32 issued = 0, in_stream = 0, in_ring = 0, due = uniform(cycles());
  int prefetched = 0;
  u32 my_start = 0, my_parity = 0;
  bool busy = false, copying = false;
  while (!uniform(load_count(state + OFFSET(RingState, closed)))) {
    const u32 read = load_count(state + mine % WARPS * 4), now = uniform(cycles());
    if (busy && barrier_passed(done, my_parity)) busy = copying = false, my_parity ^= 1;
    store_count(state + OFFSET(RingState, landed), issued - __reduce_max_sync(ALL_LANES, copying ? issued - my_start : 0));
    const int held = __reduce_max_sync(ALL_LANES, int(issued - read));
    const u32 idle = __ballot_sync(ALL_LANES, !busy);
    const bool room = held + size <= launch.ring_bytes;
    const u32 memory_lanes = int(now - due) < 0 ? 0 : idle & (held + prefetched < launch.hungry_below ? launch.hungry_lanes : launch.memory_lanes);
    const u32 lanes = prefetched ? idle & launch.cached_lanes : memory_lanes;
    const bool direct = room && !prefetched;
    if (room && lanes) {
      const u32 bytes = min(size, length - in_stream), before_end = min(bytes, launch.ring_bytes - in_ring);
      if (1u << mine == (lanes & -lanes)) {
        if (!(launch.experiment & 4)) fence_copies();
        expect_bytes(done, bytes);
        copy_to_shared(ring + in_ring, stream + in_stream, before_end, done, policy);
        if (before_end < bytes) copy_to_shared(ring, stream + in_stream + before_end, bytes - before_end, done, policy);
        busy = copying = true, my_start = issued;
      }
      issued += bytes, in_ring = wrapped(in_ring + bytes, launch.ring_bytes), in_stream = wrapped(in_stream + bytes, length);
      if (direct) due = (int(now - due) > launch.burst ? now - launch.burst : due) + cycles_per_copy;
      else prefetched -= bytes;
    }
    if (!direct && memory_lanes && (prefetched || !room) && prefetched < min(launch.prefetch_bytes, length)) {
      const u32 from = wrapped(in_stream + prefetched, length), bytes = min(size, length - from);
      if (1u << mine == (memory_lanes & -memory_lanes)) {
        prefetch_to_l2(stream + from, bytes);
        if (launch.experiment & 1) {
          expect_bytes(done, 16);
          copy_to_shared(state + OFFSET(RingState, probe), stream + from + bytes - 16, 16, done, normal);
          busy = true;
        }
      }
      prefetched += bytes;
      due = (int(now - due) > launch.burst ? now - launch.burst : due) + cycles_per_prefetch;
    }
  }
  // A copy that landed after the block's exit would write into another kernel's shared memory.
  const u64 deadline = nanoseconds() + launch.timeout;
  while (busy && !barrier_passed(done, my_parity) && nanoseconds() < deadline) {}
}

// A compute warp's place in the ring. Each warp passes every byte, and reads an eighth of them.
class RingReader {
  const u32 ring = uniform(shared_address(ring_bytes));
  const u32 landed_at = uniform(shared_address(&ring_state.landed)), read_at = uniform(shared_address(ring_state.read + warp()));
  u32 head = 0, passed = 0, landed = 0;

 public:
  INLINE void await(int bytes) {
    if (int(landed - passed) >= bytes) return;
    Patience patience;
    do landed = uniform(load_count(landed_at));
    while (int(landed - passed) < bytes && !patience.lost());
  }

  INLINE uint4 read(u32 offset) const { return load_shared_at(ring + wrapped(head + offset, launch.ring_bytes)); }

  // The next copy must not overtake this warp's reads. Shared memory serves a warp's loads and stores
  // in order, so the count is a plain store. An mbarrier's arrival takes another path, and would need a
  // fence, which also waits for the next input's loads.
  INLINE void release(int bytes) {
    head = wrapped(head + bytes, launch.ring_bytes), passed += bytes;
    __syncwarp();
    store_count(read_at, passed);
  }
};
