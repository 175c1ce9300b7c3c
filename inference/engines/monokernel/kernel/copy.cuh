// Proposes the next tokens by copying. drafting/copier.py is its twin, and explains the method.
#pragma once
#include "block.cuh"

constexpr int FAR = 1 << 21;  // more than any distance in the corpus

struct Copier {
  int trust[REACH + 1], evidence[REACH + 1];
  int anchor;
  int source, match;       // the place being copied from, and how much before it matched: 0 for none
  int guesses[MAX_WIDTH];  // what follows there
  u32 best_of_warps[WARPS];
};
__shared__ Copier copier;

INLINE void start_copier() {
  if (thread() <= REACH) copier.trust[thread()] = thread() < REACH ? CERTAIN * thread() / (thread() + 3) : FIRST_TRUST;
  if (thread() <= REACH) copier.evidence[thread()] = thread();
  if (thread() == 0) copier.anchor = REACH, copier.match = 0;
}

// Ranks a place by the length of its match, then by how soon after the anchor it is.
INLINE u32 rank_place(int place, int end) {
  const int* corpus = launch.corpus;
  u32 differs = 1 << REACH;
#pragma unroll
  for (int back = 0; back < REACH; ++back) differs |= u32(corpus[place - 1 - back] != corpus[end - 1 - back]) << back;
  const int distance = place >= copier.anchor ? place - copier.anchor : FAR + copier.anchor - place;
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
  if (lane() == 0) copier.best_of_warps[warp()] = best;
  sync_compute();
  return __reduce_max_sync(ALL_LANES, copier.best_of_warps[lane() % WARPS]);
}

// One warp fills `guesses` from the best rank.
INLINE void find_copy(u32 rank, int end) {
  const int distance = 2 * FAR - 1 - rank % (2 * FAR);
  const int source = distance < FAR ? copier.anchor + distance : copier.anchor + FAR - distance;
  if (lane() == 0) copier.match = rank / (2 * FAR), copier.source = source;
  if (lane() < MAX_WIDTH) copier.guesses[lane()] = rank ? launch.corpus[source + lane() % (end - source)] : -1;
  __syncwarp();
}

// The draft during a long copy: up to `most` of its guesses in a row. Returns how many are worth checking.
INLINE int follow_copy(int most) {
  const int guess = lane() < most ? copier.guesses[lane()] : -1, known = leading_lanes(guess >= 0);
  if (lane() < known) pass.tokens[lane() + 1] = guess;
  const u32 trust = copier.trust[REACH];
  u32 chance = CERTAIN, expected = CERTAIN, best = CERTAIN, best_cost = launch.pass_costs[0];
  int drafted = 0;
#pragma unroll 1
  for (int count = 1; count <= known; ++count) {
    const u32 cost = launch.pass_costs[count];
    expected += chance = chance * trust / CERTAIN;
    if (expected * best_cost > best * cost) drafted = count, best = expected, best_cost = cost;
  }
  __syncwarp();
  return drafted;
}

// One warp learns from a pass's `count` tokens, of which the copy had the first `hits` right. Each lane has the
// trust in one length of match.
INLINE void learn_from_copy(int count, int hits) {
  const int match = copier.match, outcomes = min(hits + 1, count), first = lane() - match;
  if (!match || first < 0 || lane() > REACH) return;
  u32 trust = copier.trust[lane()], evidence = copier.evidence[lane()];
#pragma unroll 1
  for (int i = first; i < (lane() < REACH ? min(first + 1, outcomes) : outcomes); ++i) {
    const u32 sum = trust * evidence + (i < hits ? CERTAIN : 0);
    if (evidence == MEMORY)
      trust = sum / (MEMORY + 1);  // which is quicker
    else
      trust = sum / ++evidence;
  }
  copier.trust[lane()] = trust, copier.evidence[lane()] = evidence;
  if (lane() == REACH && match + hits >= ANCHOR_RUN) copier.anchor = copier.source + hits;
}
