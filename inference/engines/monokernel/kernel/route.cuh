// Chooses each token's experts from the router's logits. Every block reads the same logits, so all make
// the same choice. A token's experts have slots in the order of their logits, and their outputs are added
// in that order. So its result does not depend on what the pass's other tokens chose.
#pragma once
#include "mail.cuh"

constexpr u32 NO_EXPERT = 0xff;
static_assert(EXPERTS < NO_EXPERT && EXPERTS % 4 == 0 && CHOSEN <= WARPS);

// The tiles of the experts' gates and ups go round the blocks, so all are busy whichever are chosen.
constexpr int EXPERT_TILES = INTERMEDIATE / 8, MOST_EXPERTS = smaller(EXPERTS, MAX_WIDTH * CHOSEN);
INLINE u32 tiles_of(u32 experts) { return (experts * EXPERT_TILES + BLOCKS - 1 - blockIdx.x) / BLOCKS; }

// A layer goes through these in turn. The first compute warp announces the first two, and the planner the last.
enum RoutePhase : u32 { GUESSES_DUE, ROUTES_DUE, ROUTES_MADE };

struct Routes {
  alignas(8) unsigned char chosen[MAX_WIDTH][8];  // [token][slot]
  float shares[EXPERTS ? MAX_WIDTH : 1][8];
  unsigned char experts[CHOSEN + MOST_EXPERTS];  // the guesses, and then each other that a token chose, once
  unsigned char used[larger(MOST_EXPERTS, 1)];   // the entries of `experts` that some token chose
  u32 expert_count, used_count;
  u32 phase;
  u32 listed[larger(EXPERTS, 1)];  // the last layer whose `experts` had each, counted over all passes
};
__shared__ Routes routes;

INLINE void start_routes() {
  if (thread() < EXPERTS) routes.listed[thread()] = 0;
  if (thread() == 0) routes.phase = ROUTES_MADE;
}

INLINE u32 route_phase() { return uniform(load_count(shared_address(&routes.phase))); }

// The whole warp must call this.
INLINE void announce(RoutePhase phase) {
  __syncwarp();
  store_count(shared_address(&routes.phase), phase);
}

// This wait has no time-out, since the block's warps must agree on its tiles. The planner's own wait has one.
INLINE void await_routes() {
  while (route_phase() != ROUTES_MADE) {
  }
}

// Negative if the token did not choose the expert.
INLINE int slot_of(int token, u32 expert) {
  const u64 differences = *reinterpret_cast<const u64*>(routes.chosen[token]) ^ expert * 0x0101010101010101;
  const u64 zero_bytes = differences - 0x0101010101010101 & ~differences & 0x8080808080808080;
  return __ffsll(zero_bytes) / 8 - 1;
}

// Where a token's mailbox has the activations of an entry of `experts`. Every token has those of the guesses,
// which are written before the routes are known. Negative for another expert that the token did not choose.
INLINE int activated_slot(int token, int entry) {
  if (entry < CHOSEN) return entry;
  const int slot = slot_of(token, routes.experts[entry]);
  return slot < 0 ? slot : CHOSEN + slot;
}

// For tests, which make the reference take the same experts.
INLINE void record_choice(int layer, int token) {
  launch.choices[(pass.position + token) * LAYERS + layer] = *reinterpret_cast<const u64*>(routes.chosen[token]);
}

// The largest goes first.
template <int COUNT> INLINE void sort_keys(u32 (&keys)[COUNT]) {
#pragma unroll
  for (int round = 0; round < COUNT; ++round)
#pragma unroll
    for (int i = round % 2; i + 1 < COUNT; i += 2) {
      const u32 less = min(keys[i], keys[i + 1]);
      keys[i] = max(keys[i], keys[i + 1]), keys[i + 1] = less;
    }
}

struct Choice {
  u32 expert;
  float share;
};

// One warp does this, and each of its first lanes gets a slot's choice. A key is a logit above its expert's
// number, so no two are equal, even among NaNs.
INLINE Choice choose_experts(const u32* published) {
  constexpr int LOADS = divide_up(larger(EXPERTS, 1), 128);
  const auto first_of = [](int load) { return load * 128 + lane() * 4; };
  uint4 logits[LOADS];
  receive(logits, [&](int i) { return first_of(i) < EXPERTS; }, [&](int i) { return published + first_of(i); });
  u32 keys[LOADS * 4];
#pragma unroll
  for (int i = 0; i < LOADS * 4; ++i) {
    const int expert = first_of(i / 4) + i % 4;
    keys[i] = expert < EXPERTS ? ordered(__uint_as_float((&logits[i / 4].x)[i % 4])) & ~0xffu | NO_EXPERT - expert : 0;
  }
  sort_keys(keys);
  u32 mine = 0, top;
#pragma unroll
  for (int slot = 0; slot < CHOSEN; ++slot) {
    const u32 best = __reduce_max_sync(ALL_LANES, keys[0]);
    const bool taken = keys[0] == best;
#pragma unroll
    for (int i = 0; i < LOADS * 4; ++i) keys[i] = !taken ? keys[i] : i + 1 < LOADS * 4 ? keys[i + 1] : 0;
    if (slot == 0) top = best;
    if (lane() == slot) mine = best;
  }
  const auto logit = [](u32 key) { return unordered(key & ~0xffu | 0x80); };
  const auto likelihood = [&](u32 key) { return key ? power_of_two((logit(key) - logit(top)) * 1.44269504f) : 0.f; };
  float total = likelihood(mine);
  if (!NORMALISED)
#pragma unroll
    for (const u32 key : keys) total += likelihood(key);
#pragma unroll
  for (int apart = 1; apart < (NORMALISED ? 8 : 32); apart *= 2) total += __shfl_xor_sync(ALL_LANES, total, apart);
  return {NO_EXPERT - (mine & 0xff), __fdividef(likelihood(mine), total)};
}

INLINE void keep_choice(int token, Choice choice) {
  if (lane() < 8) routes.chosen[token][lane()] = choice.expert, routes.shares[token][lane()] = choice.share;
  __syncwarp();
}

INLINE void keep_guesses(Choice guess, u32 layer) {
  if (lane() < CHOSEN) routes.experts[lane()] = guess.expert, routes.listed[guess.expert] = layer;
  __syncwarp();
}

// One warp does this, four tokens at a time.
INLINE void list_experts(int width, u32 layer) {
  const u32 below = (1u << lane()) - 1, guess = lane() < CHOSEN ? routes.experts[lane()] : EXPERTS;
  bool right = slot_of(0, guess) >= 0;
  const int foreseen = __popc(__ballot_sync(ALL_LANES, right));
#pragma unroll 1
  for (int token = 1; token < width; ++token) right |= slot_of(token, guess) >= 0;
  const u32 rights = __ballot_sync(ALL_LANES, right);
  if (right) routes.used[__popc(rights & below)] = lane();
  u32 added = 0;
#pragma unroll 1
  for (int first = 0; first < width; first += 4) {
    const u32 expert = first + lane() / 8 < width ? routes.chosen[first + lane() / 8][lane() % 8] : NO_EXPERT;
    const bool is_first = width == 1 || !(__match_any_sync(ALL_LANES, expert) & below);
    const bool missing = int(expert) < EXPERTS && is_first && routes.listed[expert] != layer;
    const u32 adding = __ballot_sync(ALL_LANES, missing), rank = added + __popc(adding & below);
    if (missing) {
      routes.experts[CHOSEN + rank] = expert, routes.listed[expert] = layer;
      routes.used[__popc(rights) + rank] = CHOSEN + rank;
    }
    added += __popc(adding);
    __syncwarp();
  }
  if (lane() == 0) {
    routes.expert_count = CHOSEN + added, routes.used_count = __popc(rights) + added;
    pass.experts += __popc(rights) + added, pass.foreseen += foreseen;
  }
}
