// How the two blocks of a cluster, which are partners, trade their halves of a SplitMatrix's sums. Each writes into
// the other's shared memory, which is several times quicker than a mailbox in L2. A word is EMPTY until then.
//
// A finisher empties its word once it has read it. Its sweep's fence then comes before its rows of the next
// `after_attention`, which the partner's next write needs. That order is the hardware's: the partner has no acquire.
#pragma once
#include "mail.cuh"
#include "matrix.cuh"

__shared__ u64 from_partner[Down::TILES][MAX_WIDTH / 8][FINISHERS];

// Every thread does this first.
INLINE void meet_partner() {
  for (int i = thread(); i < sizeof(from_partner) / 8; i += blockDim.x) (&from_partner[0][0][0])[i] = ~0ull;
  sync_cluster();
}

// `me` counts the finishers' threads.
template <int GROUPS> INLINE void send_to_partner(const float2 (&totals)[GROUPS], int tile, int me) {
  const u32 to = address_in_block(shared_address(&from_partner[tile][0][me]), ~blockIdx.x & 1);
#pragma unroll
  for (int group = 0; group < GROUPS; ++group) {
    const u64 both = u64(__float_as_uint(totals[group].y)) << 32 | __float_as_uint(totals[group].x);
    store_in_cluster(to + group * sizeof(from_partner[0][0]), both);
  }
}

template <int GROUPS> INLINE void add_from_partner(float2 (&totals)[GROUPS], int tile, int me) {
  u64 theirs[GROUPS];
  for (Patience patience;;) {
    u32 of_all = 0;
#pragma unroll
    for (int group = 0; group < GROUPS; ++group)
      of_all = max(of_all, largest(theirs[group] = load_from_cluster(shared_address(&from_partner[tile][group][me]))));
    if (__all_sync(ALL_LANES, of_all != EMPTY) || patience.lost()) break;
  }
#pragma unroll
  for (int group = 0; group < GROUPS; ++group) {
    totals[group].x += __uint_as_float(theirs[group]), totals[group].y += __uint_as_float(theirs[group] >> 32);
    from_partner[tile][group][me] = ~0ull;
  }
}
