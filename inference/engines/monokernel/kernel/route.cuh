// Chooses each token's experts from the router's logits. Every block reads the same logits, so all make
// the same choice. A token's experts have slots in the order of their logits, and their outputs are added
// in that order. So its result does not depend on what the pass's other tokens chose.
#pragma once
#include "mail.cuh"

constexpr u32 NO_EXPERT = 0xff;
static_assert(EXPERTS <= NO_EXPERT && EXPERTS % 4 == 0 && CHOSEN <= WARPS);

// The tiles of the experts' gates and ups go round the blocks, so all are busy whichever are chosen.
constexpr int EXPERT_TILES = INTERMEDIATE / 8, MOST_EXPERTS = smaller(EXPERTS, MAX_WIDTH * CHOSEN);
INLINE u32 tiles_of(u32 experts) { return (experts * EXPERT_TILES + BLOCKS - 1 - blockIdx.x) / BLOCKS; }

struct alignas(4) RoutedTile {
  unsigned short number;
  unsigned char expert;
  bool wanted;
};

// The next layer's replace these only when the compute warps have the result of every tile that they name.
struct Routes {
  alignas(8) unsigned char chosen[MAX_WIDTH][8];  // [token][slot]
  float shares[EXPERTS ? MAX_WIDTH : 1][8];
  // Each expert that any token chose, once. At first, the guesses: those that prove right keep their places.
  unsigned char experts[larger(MOST_EXPERTS, 1)];
  u32 count;
  // This block's, in the ring's order: all of the guesses' tiles, and then those that the guesses lack.
  RoutedTile tiles[EXPERTS ? divide_up((MOST_EXPERTS + CHOSEN) * EXPERT_TILES, BLOCKS) + 1 : 1];
  u32 tile_count;
  u32 guessed, made;               // layers so far, which the planner watches
  u32 listed[larger(EXPERTS, 1)];  // the last layer whose `experts` had each, counted as `guessed` is
};
__shared__ Routes routes;

INLINE void start_routes() {
  if (thread() < EXPERTS) routes.listed[thread()] = 0;
  if (thread() == 0) routes.guessed = routes.made = 0;
}

// Negative if the token did not choose the expert.
INLINE int slot_of(int token, u32 expert) {
  const u64 differences = *reinterpret_cast<const u64*>(routes.chosen[token]) ^ expert * 0x0101010101010101;
  const u64 zero_bytes = differences - 0x0101010101010101 & ~differences & 0x8080808080808080;
  return __ffsll(zero_bytes) / 8 - 1;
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

// One of the finishers' warps does this, while attention runs. A wrong guess costs only time.
INLINE void foresee(const Mailbox& mail) {
  const u32 expert = choose_experts(mail.guessed_logits).expert, layer = routes.guessed + 1;
  if (lane() < CHOSEN) routes.experts[lane()] = expert, routes.listed[expert] = layer;
  __syncwarp();
  for (u32 index = lane(); index < tiles_of(CHOSEN); index += 32) {
    const u32 job = index * BLOCKS + blockIdx.x;
    routes.tiles[index] = {(unsigned short)(job % EXPERT_TILES), routes.experts[job / EXPERT_TILES], true};
  }
  __syncwarp();
  if (lane() == 0) store_count(shared_address(&routes.guessed), layer);
}

// One warp does this, four tokens at a time. An expert that was not foreseen takes the place of a wrong
// guess while there is one, which keeps the blocks' work even. Returns a bit for each such place.
INLINE u32 list_experts(int width, u32 layer) {
  const u32 below = (1u << lane()) - 1, guess = routes.experts[min(lane(), CHOSEN - 1)];
  bool right = lane() >= CHOSEN || slot_of(0, guess) >= 0;
  const int foreseen = CHOSEN - __popc(__ballot_sync(ALL_LANES, !right));
#pragma unroll 1
  for (int token = 1; token < width; ++token) right |= slot_of(token, guess) >= 0;
  const u32 wrong = __ballot_sync(ALL_LANES, !right);
  u32 added = 0;
#pragma unroll 1
  for (int first = 0; first < width; first += 4) {
    const u32 expert = first + lane() / 8 < width ? routes.chosen[first + lane() / 8][lane() % 8] : NO_EXPERT;
    const bool is_first = width == 1 || !(__match_any_sync(ALL_LANES, expert) & below);
    const bool missing = int(expert) < EXPERTS && is_first && routes.listed[expert] != layer;
    const u32 adding = __ballot_sync(ALL_LANES, missing);
    u32 places = wrong | ~0u << CHOSEN;
    const u32 rank = added + __popc(adding & below);
#pragma unroll
    for (int i = 0; i < CHOSEN; ++i) places = i < rank ? places & places - 1 : places;
    if (missing) routes.experts[__ffs(places) - 1 + max(0, int(rank) - CHOSEN)] = expert, routes.listed[expert] = layer;
    added += __popc(adding);
    __syncwarp();
  }
  const u32 count = CHOSEN - __popc(wrong) + added;
  if (lane() == 0) routes.count = count, pass.experts += count, pass.foreseen += foreseen;
  __syncwarp();
  return wrong;
}

INLINE void list_tiles(u32 wrong) {
  const u32 guessed = tiles_of(CHOSEN), wanted = tiles_of(routes.count);
  u32 count = guessed;
#pragma unroll 1
  for (u32 first = 0; first < wanted; first += 32) {
    const u32 index = first + lane(), job = index * BLOCKS + blockIdx.x, place = job / EXPERT_TILES;
    const bool missing = index < wanted && (index >= guessed || wrong >> place & 1);
    const u32 adding = __ballot_sync(ALL_LANES, missing);
    if (missing && index < guessed) routes.tiles[index].wanted = false;
    if (missing)
      routes.tiles[count + __popc(adding & (1u << lane()) - 1)] = {(unsigned short)(job % EXPERT_TILES),
                                                                    routes.experts[place], true};
    count += __popc(adding);
  }
  if (lane() == 0) routes.tile_count = count;
}

// The wait for the guesses is for order only: they were made before this block finished the router's input.
INLINE void route(const Mailbox* mail, int width) {
  for (int token = uniform(warp()); token < width; token += WARPS) {
    const Choice choice = choose_experts(mail[token].logits);
    if (lane() < 8) routes.chosen[token][lane()] = choice.expert, routes.shares[token][lane()] = choice.share;
  }
  if (width > 1) sync_compute();
  if (uniform(warp()) == 0) {
    __syncwarp();
    const u32 layer = routes.made + 1;
    while (load_count(shared_address(&routes.guessed)) != layer) {
    }
    list_tiles(list_experts(width, layer));
    __syncwarp();
    if (lane() == 0) store_count(shared_address(&routes.made), layer);
  }
  sync_threads(ROUTED, THREADS + FINISHERS);
}
