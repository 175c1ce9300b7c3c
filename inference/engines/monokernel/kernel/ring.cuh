// The weight stream. A block's share of every matrix lies in one run of bytes, in the order of use.
// One thread copies it round and round into a ring of slots in shared memory. That thread knows
// nothing of the model, so it runs ahead across layers and passes, and never waits for activations.
#pragma once
#include "block.cuh"

constexpr int MAX_SLOTS = 64;

extern __shared__ __align__(128) char ring_bytes[];
__shared__ u64 slot_filled[MAX_SLOTS], slot_emptied[MAX_SLOTS];
__shared__ volatile bool ring_closed;

INLINE void open_ring() {
  if (thread() == 0) ring_closed = false;
  if (thread() >= launch.slots) return;
  barrier_init(slot_filled + thread(), 1);
  barrier_init(slot_emptied + thread(), WARPS);
  fence_copies();
}

struct Slot {
  int index = 0;
  u32 lap = 0;  // its parity

  INLINE void advance() {
    if (++index == launch.slots) index = 0, lap ^= 1;
  }
};

// Few copies are kept in flight, because activations queue behind them in the memory system.
// When the ring is full the stream goes on into L2, so that memory stays busy through a long wait.
// Nothing says when a prefetch has landed, so those are paced by the clock, at the memory's own rate.
INLINE void fill_ring() {
  const int first = launch.stream_starts[blockIdx.x], length = launch.stream_starts[blockIdx.x + 1] - first;
  const auto piece = [=](int index) { return launch.stream + size_t(first + index % length) * SLOT_BYTES; };
  const u64 policy = evict_first_policy();
  Slot next, oldest;
  int cursor = 0, in_flight = 0, prefetched = 0;
  u32 due = cycles();
  while (!ring_closed) {
    if (in_flight && barrier_passed(slot_filled + oldest.index, oldest.lap)) oldest.advance(), --in_flight;
    const bool room = barrier_passed(slot_emptied + next.index, next.lap ^ 1);
    const u32 now = cycles();
    if (room && in_flight < launch.copies_in_flight + (prefetched > 1 ? launch.experiment >> 4 & 7 : 0)) {
      if (!(launch.experiment & 4)) fence_copies();
      copy_to_shared(ring_bytes + next.index * SLOT_BYTES, piece(cursor), SLOT_BYTES, slot_filled + next.index, policy);
      next.advance(), ++in_flight;
      if (++cursor == length) cursor = 0;
      if (prefetched) --prefetched;
      else due = now + launch.cycles_per_slot;
    } else if (prefetched == launch.prefetch_slots) {
      due = now;
    } else if ((prefetched || !room) && int(now - due) >= 0) {
      if (launch.experiment & 1) prefetch_to_l2(piece(cursor + prefetched++), SLOT_BYTES, policy);
      else prefetch_to_l2(piece(cursor + prefetched++), SLOT_BYTES);
      due += launch.cycles_per_slot;
    }
  }
  // A copy that landed after the block's exit would write into another kernel's shared memory.
  for (const u64 deadline = nanoseconds() + launch.timeout; in_flight && nanoseconds() < deadline;)
    if (barrier_passed_soon(slot_filled + oldest.index, oldest.lap)) oldest.advance(), --in_flight;
}

// A compute warp's place in the ring. Each warp passes every byte, and reads an eighth of them.
class RingReader {
  u32 head = 0;    // the first unread byte
  int landed = 0;  // bytes from there on that are known to have arrived
  Slot awaited;

 public:
  INLINE void await(int bytes) {
#pragma unroll 1
    for (; landed < bytes; landed += SLOT_BYTES, awaited.advance())
      while (!barrier_passed_soon(slot_filled + awaited.index, awaited.lap) && !overdue()) {}
  }

  INLINE uint4 read(u32 offset) const {
    const u32 at = head + offset;
    return *reinterpret_cast<const uint4*>(ring_bytes + min(at, at - launch.slots * SLOT_BYTES));
  }

  // An arrival can overtake this warp's reads, and then the slot's next copy can too. A fence here would
  // also wait for the next input's loads. So the arrival depends on `product`, which the tensor cores
  // made from all of those reads, and which is never the NaN that it is compared with.
  INLINE void release(int bytes, float product) {
    const int slot = head / SLOT_BYTES, finished = (head + bytes) / SLOT_BYTES - slot;
    const u32 mine = slot + lane();
    if (launch.experiment & 8) fence_copies();
    __syncwarp();
    if (lane() < finished && __float_as_uint(product) != ~0u) barrier_arrive(slot_emptied + min(mine, mine - launch.slots));
    head = min(head + bytes, head + bytes - launch.slots * SLOT_BYTES);
    landed -= bytes;
  }

  // The stream is padded to whole slots, and starts again for the next pass.
  INLINE void skip_padding() { release(-head % SLOT_BYTES, 0); }
};
