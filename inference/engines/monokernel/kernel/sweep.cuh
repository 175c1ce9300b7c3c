// The warp that does a layer's slow errands, so that the compute warps never wait for them: it
// empties mailboxes, fetches the next layer's cache into L2, and reads the host's cancel flag.
//
// It meets the finishers once a layer, after gate_up. Why emptying is safe, for layer n's set:
// - At the meeting in layer n + 1, this block has all of that layer's `after_attention`. Each block
//   wrote its part after its last read of layer n's set. So the set is dead, and the sweep starts.
// - The sweep and its fence end before the meeting in layer n + 2, and so before this block writes
//   that layer's `after_mlp`. No block touches the set for layer n + 3 until it has all of that.
// The same fence publishes the layer's new keys and values, which layer n + 3 or a later one reads.
#pragma once
#include "attend.cuh"

struct Usage {
  int layer, position, width;
};
__shared__ Usage mail_usage[MAIL_SETS];
__shared__ volatile bool cancel_seen;  // in block 0 only, which passes it on as its vote

INLINE bool meet_sweeper(bool finished) { return sync_threads_or(SWEEP_BARRIER, FINISHERS + 32, finished); }

INLINE void empty_mailboxes(int set, Usage used) {
  const int bytes = sizeof(Mailbox) - (SPLITS - splits_up_to(used.position + used.width - 1)) * sizeof(Partial);
  for (int token = 0; token < used.width; ++token)
    for (int i = blockIdx.x * 32 + lane(); i < bytes / 16; i += BLOCKS * 32)
      publish(reinterpret_cast<uint4*>(&mailboxes[set][token]) + i, uint4{EMPTY, EMPTY, EMPTY, EMPTY});
}

INLINE void prefetch_cache(int layer, int cached) {
  constexpr int PIECE = 32;  // positions
  const int positions = min(cached, launch.prefetch_positions), pieces = divide_up(positions, PIECE) * 2 * KV_HEADS;
  for (int piece = lane() * BLOCKS + blockIdx.x; piece < pieces; piece += 32 * BLOCKS) {
    const int start = piece / (2 * KV_HEADS) * PIECE;
    const u32* from = cached_head(layer, piece % 2, piece / 2 % KV_HEADS) + start * HEAD_WORDS;
    prefetch_to_l2(from, min(PIECE, positions - start) * HEAD_DIM * 2);
  }
}

INLINE void sweep() {
  Usage before = {0, 0, 0};
  for (int set = 0, dead = MAIL_SETS - 1; !meet_sweeper(false); dead = set, set = next_set(set)) {
    const Usage now = mail_usage[set];
    prefetch_cache((now.layer + 1) % LAYERS, now.position);
    empty_mailboxes(dead, before);
    fence_device();
    if (blockIdx.x == 0 && lane() == 0 && now.layer == LAYERS - 3 && *launch.cancel) cancel_seen = true;
    __syncwarp();
    before = now;
  }
}
