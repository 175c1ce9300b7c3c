// The weight stream. A block's share of every matrix lies in one run of bytes, in the order of use.
// One warp copies it round and round into a ring in shared memory. That warp knows nothing of the
// model, so it runs ahead across layers and passes, and never waits for activations.
//
// Each side tells the other how many bytes it is through with. The counts wrap, so only their
// differences are compared.
#pragma once
#include "block.cuh"

extern __shared__ __align__(128) char ring_bytes[];

constexpr int MAX_COPIES = 16;  // in flight

struct RingState {
  u32 read[WARPS];
  u32 closed;  // after `read`, so that one load fetches both
  u32 landed;
  u64 copy_done[MAX_COPIES];
};
__shared__ RingState ring_state;

INLINE void open_ring() {
  if (thread() >= MAX_COPIES) return;
  if (thread() < WARPS) ring_state.read[thread()] = 0;
  if (thread() == 0) ring_state.landed = ring_state.closed = 0;
  barrier_init(shared_address(ring_state.copy_done + thread()), 1);
  fence_copies();
}

INLINE void close_ring() { store_count(shared_address(&ring_state.closed), 1); }

// `at`, brought back into a cycle that it may have run past once.
INLINE u32 wrapped(u32 at, u32 size) { return min(at, at - size); }

// Activations queue behind copies in the memory system, so only two are kept in flight. A block that
// is running dry may have more, because every other block will be waiting for it.
//
// When the ring is full the stream goes on into L2, so that memory stays busy through a long wait.
// Nothing says when a prefetch has landed, so those are paced by the clock.
INLINE void fill_ring() {
  const char* stream = launch.stream + launch.stream_starts[blockIdx.x];
  const u32 length = launch.stream_starts[blockIdx.x + 1] - launch.stream_starts[blockIdx.x], size = launch.copy_bytes;
  const u32 ring = uniform(shared_address(ring_bytes)), state = uniform(shared_address(&ring_state));
  const u32 watched = kept(state + min(lane(), WARPS) * 4);
  const bool watches_reader = kept(lane()) < WARPS;
  const auto barrier = [&](u32 copy) { return state + OFFSET(RingState, copy_done) + copy % MAX_COPIES * 8; };
  const auto has_landed = [&](u32 copy) { return barrier_passed(barrier(copy), copy / MAX_COPIES % 2); };
  const u64 policy = evict_first_policy();
  u32 issued = 0, landed = 0, in_stream = 0, in_ring = 0, prefetched = 0, due = cycles();
  while (true) {
    const u32 count = load_count(watched);
    if (__all_sync(ALL_LANES, has_landed(landed))) store_count(state + OFFSET(RingState, landed), ++landed * size);
    const int buffered = landed * size - count, in_flight = (issued - landed) * size;
    const bool full = watches_reader && buffered + in_flight + int(size) > launch.ring_bytes;
    const bool enough =
        watches_reader && in_flight >= max(2 * launch.copy_bytes, launch.most_in_flight - max(0, buffered / 4));
    if (!__any_sync(ALL_LANES, full || enough)) {
      const u32 before_end = min(size, length - in_stream);
      if (elected()) {
        fence_copies();
        expect_bytes(barrier(issued), size);
        copy_to_shared(ring + in_ring, stream + in_stream, before_end, barrier(issued), policy);
        if (before_end < size)
          copy_to_shared(ring + in_ring + before_end, stream, size - before_end, barrier(issued), policy);
      }
      ++issued, in_ring = wrapped(in_ring + size, launch.ring_bytes), in_stream = wrapped(in_stream + size, length);
      if (prefetched)
        prefetched -= size;
      else
        due = cycles() + launch.prefetch_cycles;
    } else if (__any_sync(ALL_LANES, !watches_reader && count)) {
      break;
    } else if (prefetched < launch.prefetch_bytes && in_stream + prefetched + size <= length &&
               __any_sync(ALL_LANES, full && int(cycles() - due) >= 0)) {
      if (elected()) prefetch_to_l2(stream + in_stream + prefetched, size);
      prefetched += size, due = cycles() + launch.prefetch_cycles;
    }
  }
  // A copy that landed after the block's exit would write into another kernel's shared memory.
  for (const u64 deadline = nanoseconds() + launch.timeout; landed != issued && nanoseconds() < deadline;)
    landed += has_landed(landed);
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
