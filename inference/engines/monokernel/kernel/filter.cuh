// Top-k, top-p and min-p. One block takes each token of the pass: it lists the ids that could be kept, finds
// the exact cut among them, and samples from what is left. The list's order varies from run to run,
// so everything computed from it is a count, an integer sum or a maximum.
#pragma once
#include "sample.cuh"

struct Candidate {
  u32 key;  // the ordered score
  int id;
};
__device__ Candidate shortlists[MAX_WIDTH][VOCAB];

struct FilterSpace {
  u64 votes[BLOCKS], of_warps[WARPS];
  u32 bins[4][256];
  u32 floor;
  int count;
};
static_assert(BLOCKS <= THREADS && THREADS == 256);

template <class Join> INLINE u64 join_threads(u64 value, Join join) {
  u64(&of_warps)[WARPS] = workspace<FilterSpace>().of_warps;
#pragma unroll
  for (int apart = 1; apart < 32; apart *= 2) value = join(value, __shfl_xor_sync(ALL_LANES, value, apart));
  sync_compute();
  if (lane() == 0) of_warps[warp()] = value;
  sync_compute();
  value = of_warps[0];
  for (int from = 1; from < WARPS; ++from) value = join(value, of_warps[from]);
  return value;
}

class Shortlist {
  FilterSpace& space = workspace<FilterSpace>();
  const int token;
  const float top;
  u32 floor;      // keys below this are out
  u64 mass = 0;   // of what top-p takes its share from. The best token has 2^32

  INLINE float likelihood(float score) const { return power_of_two((score - top) * 1.44269504f); }
  INLINE u32 key_of(float likelihood) const { return ordered(top + fminf(__logf(likelihood), 0)); }
  INLINE u64 mass_of(u32 key) const { return __float2ull_rn(likelihood(unordered(key)) * 0x1p32f); }
  static INLINE u64 sum_threads(u64 value) {
    return join_threads(value, [](u64 a, u64 b) { return a + b; });
  }

  template <class Visit> INLINE void for_each(Visit visit) const {
    for (int i = thread(); i < space.count; i += THREADS) {
      const Candidate candidate = shortlists[token][i];
      if (candidate.key >= floor) visit(candidate);
    }
    __syncwarp();
  }

  // Raises the floor as far as leaves `target` of weight on or above it, a byte of the key at a time.
  template <class Weight> INLINE void cut(u32 target, Weight weight) {
    sync_compute();
    for (auto& bins : space.bins) bins[thread()] = 0;
    sync_compute();
    u32 found = 0;
#pragma unroll 1
    for (int round = 0, shift = 24; round < 4; ++round, shift -= 8) {
      u32* bins = space.bins[round];
      for_each([&](Candidate c) {
        if ((c.key ^ found) >> shift < 256) atomicAdd(bins + (c.key >> shift & 255), weight(c.key));
      });
      sync_compute();
      u32 mine = 0;  // each warp scans for itself, and lane 0 has the highest eight bins
      int bin = 255 - lane() * 8;
      for (int i = 0; i < 8; ++i) mine += bins[bin - i];
      u32 through = mine;
      for (int apart = 1; apart < 32; apart *= 2) {
        const u32 before = __shfl_up_sync(ALL_LANES, through, apart);
        if (lane() >= apart) through += before;
      }
      const int reached = __ffs(__ballot_sync(ALL_LANES, through >= target)) - 1;
      if (reached < 0) return;  // the weights' rounding left the whole list short of the target
      target -= __shfl_sync(ALL_LANES, through - mine, reached);
      for (bin = 255 - reached * 8; bins[bin] < target; --bin) target -= bins[bin];
      found |= bin << shift;
    }
    floor = max(floor, found);
  }

  // The one read of all the scores. The host pads them with minus infinity.
  template <bool WEIGH> INLINE void list() {
    constexpr int BATCH = 12, QUADS = SCORES_STRIDE / 4;
    const uint4* scores = reinterpret_cast<const uint4*>(launch.scores + token * SCORES_STRIDE);
    const float lowest = unordered(floor);
    float total = 0;
#pragma unroll 1
    for (int first = thread(); first < QUADS; first += BATCH * THREADS) {
      uint4 batch[BATCH];
      u32 hits = 0;
#pragma unroll
      for (int i = 0; i < BATCH; ++i) load_fresh(batch[i], scores + min(first + i * THREADS, QUADS - 1));
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const float4 s = reinterpret_cast<const float4&>(batch[i]);
        const bool inside = first + i * THREADS < QUADS;
        hits |= u32(inside && fmaxf(fmaxf(s.x, s.y), fmaxf(s.z, s.w)) >= lowest) << i;
        if (WEIGH && inside) total += (likelihood(s.x) + likelihood(s.y)) + (likelihood(s.z) + likelihood(s.w));
      }
      for (; hits; hits &= hits - 1) {
        const int quad = first + (__ffs(hits) - 1) * THREADS;
        uint4 again;
        load_fresh(again, scores + quad);
        const u32 bits[4] = {again.x, again.y, again.z, again.w};
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (const u32 key = ordered(__uint_as_float(bits[i])); key >= floor && quad * 4 + i < VOCAB)
            shortlists[token][atomicAdd(&space.count, 1)] = {key, quad * 4 + i};
      }
    }
    mass = __float2ull_rn(total * 0x1p32f);
  }

 public:
  // No kept token is below the k-th best of the blocks' votes. Without top-k, none is so unlikely
  // that a whole vocabulary of its kind would still fit in what top-p drops.
  INLINE Shortlist(const Mailbox& mail, int token) : token(token), top(unordered(winners[token] >> 32)) {
    sync_compute();
    if (thread() < BLOCKS) load_fresh(space.votes[thread()], mail.votes + thread());
    if (thread() == 0)
      space.count = 0, space.floor = launch.top_k ? 0 : key_of(fmaxf((1 - launch.top_p) / VOCAB, launch.min_p));
    fence_device();  // the scores are read after the votes
    sync_compute();
    if (thread() < BLOCKS) {
      int better = 0;
#pragma unroll 4
      for (const u64 vote : space.votes) better += vote > space.votes[thread()];
      if (better == launch.top_k - 1) space.floor = space.votes[thread()] >> 32;
    }
    sync_compute();
    floor = max(space.floor, ordered(minus_infinity()) + 1);  // what is barred needs no listing
    if (launch.top_k)
      list<false>();
    else
      list<true>();
    __syncwarp();
    sync_compute();
  }

  INLINE void keep_top_k() {
    cut(launch.top_k, [](u32) { return 1u; });
    for_each([&](Candidate c) { mass += mass_of(c.key); });
  }

  INLINE void keep_top_p() {
    const float scale = 0x1p62f / sum_threads(mass);  // the weights add up to 2^30
    cut(max(1u, __float2uint_ru(launch.top_p * 0x1p30f)),
        [&](u32 key) { return __float2uint_rn(likelihood(unordered(key)) * scale); });
  }

  INLINE void keep_min_p() { floor = max(floor, key_of(launch.min_p)); }

  INLINE u64 sample() const {
    u64 best = 0;
    for_each([&](Candidate c) {
      best = max(best, vote_for(c.id, unordered(c.key) + gumbel_noise(pass.position + token + 1, c.id)));
    });
    return join_threads(best, [](u64 a, u64 b) { return max(a, b); });
  }
};

// Replaces the `winners`, which are only the likeliest tokens, by samples.
INLINE void sample_filtered(Mailbox* mail) {
  const int first = pass.known - 1;
  for (int token = first + blockIdx.x; token < pass.width; token += BLOCKS) {
    Shortlist shortlist(mail[token], token);
    if (launch.top_k) shortlist.keep_top_k();
    if (launch.top_p < 1) shortlist.keep_top_p();
    if (launch.min_p) shortlist.keep_min_p();
    const u64 verdict = shortlist.sample();
    if (thread() == 0) publish(&mail[token].verdict, verdict);
  }
  const bool mine = thread() >= first && thread() < pass.width;
  u64 verdict[1];
  receive(verdict, [&](int) { return mine; }, [&](int) { return &mail[thread()].verdict; });
  sync_compute();
  if (mine) winners[thread()] = verdict[0];
  sync_compute();
}
