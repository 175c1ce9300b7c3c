// Proposes the next tokens by copying. drafter.py is its twin, and explains the method.
#pragma once
#include "block.cuh"

constexpr int FAR = 1 << 21;  // more than any distance in the corpus

struct Drafter {
  int trust[REACH + 1], evidence[REACH + 1];
  int anchor;
  int source, match;       // the place being copied from, and how much before it matched: 0 for none
  int guesses[MAX_WIDTH];  // what follows there
  u32 best_of_warps[WARPS];
};
__shared__ Drafter drafter;

INLINE void start_drafter() {
  if (thread() <= REACH) drafter.trust[thread()] = thread() < REACH ? CERTAIN * thread() / (thread() + 2) : FIRST_TRUST;
  if (thread() <= REACH) drafter.evidence[thread()] = 2 * thread();
  if (thread() == 0) drafter.anchor = REACH, drafter.match = 0;
}

// Ranks a place by the length of its match, then by how soon after the anchor it is.
INLINE u32 rank_place(int place, int end) {
  const int* corpus = launch.corpus;
  u32 differs = 1 << REACH;
#pragma unroll
  for (int back = 0; back < REACH; ++back) differs |= u32(corpus[place - 1 - back] != corpus[end - 1 - back]) << back;
  const int distance = place >= drafter.anchor ? place - drafter.anchor : FAR + drafter.anchor - place;
  return corpus[place] < 0 ? 0 : __ffs(differs) * 2 * FAR - 1 - distance;
}

// All threads search the corpus. The first warp ends up with the best rank.
INLINE u32 search_corpus(int end) {
  constexpr int BATCH = 16;
  const int last = launch.corpus[end - 1];
  u32 best = 0;
  for (int first = REACH + thread(); first < end; first += BATCH * THREADS) {
    u32 hits = 0;
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      hits |= u32(first + i * THREADS < end && launch.corpus[min(first + i * THREADS, end) - 1] == last) << i;
    for (; hits; hits &= hits - 1) best = max(best, rank_place(first + (__ffs(hits) - 1) * THREADS, end));
  }
  best = __reduce_max_sync(ALL_LANES, best);
  if (lane() == 0) drafter.best_of_warps[warp()] = best;
  sync_compute();
  return __reduce_max_sync(ALL_LANES, drafter.best_of_warps[lane() % WARPS]);
}

// The number of guesses that gives the most tokens for the pass's cost.
INLINE int worthwhile(int most) {
  int drafted = 0, best = CERTAIN;
  for (int count = 1, chance = CERTAIN, expected = CERTAIN; count <= most && drafter.guesses[count - 1] >= 0; ++count) {
    chance = chance * drafter.trust[min(drafter.match + count - 1, REACH)] / CERTAIN;
    expected += chance;
    if (expected * launch.pass_costs[drafted] > best * launch.pass_costs[count]) drafted = count, best = expected;
  }
  return drafted;
}

// Fills `guesses`, and tells the first warp how many of them to check.
INLINE int propose(int most) {
  const int end = launch.prompt_start + pass.length;
  const u32 rank = search_corpus(end);
  if (warp()) return 0;
  const int distance = 2 * FAR - 1 - rank % (2 * FAR);
  const int source = distance < FAR ? drafter.anchor + distance : drafter.anchor + FAR - distance;
  if (lane() == 0) drafter.match = rank / (2 * FAR), drafter.source = source;
  if (!rank) return 0;
  if (lane() < MAX_WIDTH) drafter.guesses[lane()] = launch.corpus[source + lane() % (end - source)];
  __syncwarp();
  return worthwhile(most);
}

// One thread learns from the pass's tokens. All but the last were guessed right.
INLINE void learn(int count, int last_token) {
  if (!drafter.match) return;
  const int hits = count - (drafter.guesses[count - 1] != last_token);
  for (int i = 0; i < count; ++i) {
    const int match = min(drafter.match + i, REACH);
    const u32 old = drafter.evidence[match], sum = drafter.trust[match] * old + (i < hits ? CERTAIN : 0);
    drafter.trust[match] = old == MEMORY ? sum / (MEMORY + 1) : sum / (old + 1);  // the first is quicker
    drafter.evidence[match] = min(old + 1, MEMORY);
  }
  if (drafter.match + hits >= ANCHOR_RUN) drafter.anchor = drafter.source + hits;
}
