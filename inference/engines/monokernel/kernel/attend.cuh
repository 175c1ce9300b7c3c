// Attention on the tensor cores, split along the sequence.
//
// A team of warps takes one KV head and one split, and holds CHUNK positions of it in registers
// while it serves the query rows (tokens x the head's query heads), sixteen at a time. For the scores
// its warps share out the positions, and for the values the dimensions, so no sums cross warps.
//
// Chunk c always belongs to split c % SPLITS, and a position that a token can't see adds exactly
// nothing. So a token's result is the same in any pass, at any width.
#pragma once
#include "heads.cuh"
#include "profile.cuh"

constexpr int CHUNK = 128;
constexpr int GROUP = HEADS / KV_HEADS;
constexpr int TEAM_WARPS = HEAD_DIM / 16, TEAM_THREADS = 32 * TEAM_WARPS, TEAMS = WARPS / TEAM_WARPS;
constexpr int KEY_TILES = CHUNK / 8 / TEAM_WARPS;  // eights of positions that one warp scores
constexpr int HELD_TILES = smaller(divide_up(MAX_WIDTH * GROUP, 16), MAX_HELD_TILES);
static_assert(MAX_WIDTH <= TEAM_THREADS / HEAD_THREADS, "a team takes in the pass's keys in one go");

INLINE int team() { return warp() / TEAM_WARPS; }
INLINE int in_team() { return warp() % TEAM_WARPS; }
INLINE int team_row() { return thread() % TEAM_THREADS / HEAD_THREADS; }
INLINE void sync_team() { sync_threads(TEAM_BARRIERS + team(), TEAM_THREADS); }

INLINE int splits_up_to(int position) { return min(position / CHUNK + 1, SPLITS); }

INLINE u32* cached_head(int layer, bool values, int kv_head) {
  return launch.cache + size_t((layer * 2 + values) * KV_HEADS + kv_head) * launch.capacity * HEAD_WORDS;
}

// Rows are padded by 64 bytes, so that two quads' reads fall in different banks.
union alignas(16) TeamSpace {
  struct {
    u32 keys[MAX_WIDTH][HEAD_WORDS + 16], values[MAX_WIDTH][HEAD_WORDS + 16];
  } fresh;
  struct {
    u32 queries[16][HEAD_WORDS + 16], weights[16][CHUNK / 2 + 16];
    float tops[16][TEAM_WARPS], totals[16][TEAM_WARPS];
  } tile;
};

INLINE TeamSpace& team_space() { return workspace<TeamSpace[TEAMS]>()[team()]; }

// The running softmax of a thread's two rows of a tile: quad() and quad() + 8.
struct Softmax {
  float top[2] = {-1e30f, -1e30f}, total[2] = {};
  float sums[2][4] = {};  // [even dimensions, odd dimensions]
};

class Chunk {
  uint4 keys[KEY_TILES][HEAD_DIM / 32];
  u32 values[CHUNK / 4];

  // Loads what this thread holds of the positions `low` to `low + count - 1` of the chunk.
  template <int ROW_WORDS, class Load> INLINE void fill(const u32* key_rows, const u32* value_rows, int low, u32 count, Load load) {
    const int first_key = in_team() * KEY_TILES * 8 + quad(), first_value = in_quad() * 8;
    key_rows += first_key * ROW_WORDS + in_quad() * 4, value_rows += first_value * ROW_WORDS + in_team() * 8 + quad();
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; ++tile)
#pragma unroll
      for (int unit = 0; unit < HEAD_DIM / 32; ++unit)
        if (u32(first_key - low + tile * 8) < count) load(keys[tile][unit], key_rows + (tile * 8 * ROW_WORDS + unit * 16));
#pragma unroll
    for (int i = 0; i < CHUNK / 4; ++i) {
      const int row = i / 8 * 32 + i % 8;
      if (u32(first_value - low + row) < count) load(values[i], value_rows + row * ROW_WORDS);
    }
  }

  template <class Item> static INLINE void load_shared(Item& to, const u32* from) { to = *reinterpret_cast<const Item*>(from); }

 public:
  int start;

  // What earlier passes cached. The rest is zero, because a weight of zero would not hide a NaN.
  INLINE void load(const u32* cached_keys, const u32* cached_values, int from, int cached) {
    *this = {};
    start = from;
    fill<HEAD_WORDS>(pinned(cached_keys + start * HEAD_WORDS), pinned(cached_values + start * HEAD_WORDS), 0, max(0, cached - start),
                     [](auto& to, const u32* from) { load_fresh(to, from); });
  }

  // This pass's own keys and values, which reach the cache too late to be read from there.
  INLINE void add_fresh(const HeadPiece& key, const HeadPiece& value, int position, int width) {
    auto& fresh = team_space().fresh;
    sync_team();
    key.store(fresh.keys[team_row()]), value.store(fresh.values[team_row()]);
    sync_team();
    const int first = position - start;
    fill<HEAD_WORDS + 16>(fresh.keys[0] - first * (HEAD_WORDS + 16), fresh.values[0] - first * (HEAD_WORDS + 16), first, width, [](auto& to, const u32* from) { load_shared(to, from); });
    sync_team();
  }

  // last_seen is the last position that each of the thread's two rows may attend to.
  INLINE void attend(Softmax& softmax, const HeadPiece& query, const int (&last_seen)[2]) const {
    auto& space = team_space().tile;
    query.store(space.queries[team_row()]);
    sync_team();
    float scores[KEY_TILES][4] = {};
#pragma unroll
    for (int unit = 0; unit < HEAD_DIM / 32; ++unit) {
      uint4 a, b;
      load_shared(a, space.queries[quad()] + unit * 16 + in_quad() * 4);
      load_shared(b, space.queries[quad() + 8] + unit * 16 + in_quad() * 4);
#pragma unroll
      for (int tile = 0; tile < KEY_TILES; ++tile) {
        multiply_add(scores[tile], a.x, b.x, a.y, b.y, keys[tile][unit].x, keys[tile][unit].y);
        multiply_add(scores[tile], a.z, b.z, a.w, b.w, keys[tile][unit].z, keys[tile][unit].w);
      }
    }
    const int first = in_team() * KEY_TILES * 8 + in_quad() * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = minus_infinity();
#pragma unroll
      for (int i = 0; i < KEY_TILES * 2; ++i) {
        float& score = scores[i / 2][row * 2 + i % 2];
        score = start + first + i / 2 * 8 + i % 2 <= last_seen[row] ? score * SCORE_SCALE : minus_infinity();
        top = fmaxf(top, score);
      }
      top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
      top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
      if (in_quad() == 0) space.tops[row * 8 + quad()][in_team()] = top;
    }
    sync_team();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = softmax.top[row], total = 0;
#pragma unroll
      for (int from = 0; from < TEAM_WARPS; ++from) top = fmaxf(top, space.tops[row * 8 + quad()][from]);
#pragma unroll
      for (int tile = 0; tile < KEY_TILES; ++tile) {
        const float a = power_of_two(scores[tile][row * 2] - top), b = power_of_two(scores[tile][row * 2 + 1] - top);
        space.weights[row * 8 + quad()][first / 2 + tile * 4] = pack(a, b);
        total += a + b;
      }
      total += __shfl_xor_sync(ALL_LANES, total, 1);
      total += __shfl_xor_sync(ALL_LANES, total, 2);
      if (in_quad() == 0) space.totals[row * 8 + quad()][in_team()] = total;
      const float kept = top == softmax.top[row] ? 1.f : power_of_two(softmax.top[row] - top);
      softmax.top[row] = top, softmax.total[row] *= kept;
#pragma unroll
      for (int i = 0; i < 4; ++i) softmax.sums[i / 2][row * 2 + i % 2] *= kept;
    }
    sync_team();
#pragma unroll
    for (int unit = 0; unit < CHUNK / 32; ++unit) {
      uint4 a, b;
      load_shared(a, space.weights[quad()] + unit * 16 + in_quad() * 4);
      load_shared(b, space.weights[quad() + 8] + unit * 16 + in_quad() * 4);
      const u32* v = values + unit * 8;
      multiply_add(softmax.sums[0], a.x, b.x, a.y, b.y, first_halves(v[0], v[1]), first_halves(v[2], v[3]));
      multiply_add(softmax.sums[1], a.x, b.x, a.y, b.y, second_halves(v[0], v[1]), second_halves(v[2], v[3]));
      multiply_add(softmax.sums[0], a.z, b.z, a.w, b.w, first_halves(v[4], v[5]), first_halves(v[6], v[7]));
      multiply_add(softmax.sums[1], a.z, b.z, a.w, b.w, second_halves(v[4], v[5]), second_halves(v[6], v[7]));
    }
#pragma unroll
    for (int row = 0; row < 2; ++row)
#pragma unroll
      for (int from = 0; from < TEAM_WARPS; ++from) softmax.total[row] += space.totals[row * 8 + quad()][from];
  }
};

// One team's job: some tiles of query rows, against one split of one KV head.
INLINE void attend_split(Mailbox* mail, int layer, int kv_head, int split, int first_tile, int tiles) {
  const int position = pass.position, width = pass.width, end = position + width;
  u32 *keys = cached_head(layer, false, kv_head), *values = cached_head(layer, true, kv_head);
  const HeadGains query_gains(layer, false), key_gains(layer, true);
  Chunk chunk;
  chunk.load(keys, values, split * CHUNK, position);

  // Items: a piece of this thread's row of each tile, then of its token's key, then of its value.
  const auto row_of = [&](int tile) { return (first_tile + tile) * 16 + team_row(); };
  const bool has_fresh = team_row() < width && (position + team_row()) / CHUNK % SPLITS == split;
  uint4 items[HELD_TILES + 2];
  receive(
      items, [&](int i) { return i < HELD_TILES ? i < tiles && row_of(i) < width * GROUP : has_fresh; },
      [&](int i) {
        const int token = i < HELD_TILES ? row_of(i) / GROUP : team_row();
        const int head = i < HELD_TILES ? kv_head * GROUP + row_of(i) % GROUP : HEADS + (i - HELD_TILES) * KV_HEADS + kv_head;
        return mail[token].qkv[head] + in_head() * 4;
      });
  mark(ATTEND_WAIT);
  const HeadPiece key = turned(items[HELD_TILES], min(team_row(), width - 1), key_gains), value = unturned(items[HELD_TILES + 1]);
  if (has_fresh && first_tile == 0) {
    key.store(keys + (position + team_row()) * HEAD_WORDS);
    value.store(values + (position + team_row()) * HEAD_WORDS);
  }
  HeadPiece queries[HELD_TILES];
#pragma unroll
  for (int tile = 0; tile < HELD_TILES; ++tile)
    if (tile < tiles) queries[tile] = turned(items[tile], min(row_of(tile) / GROUP, width - 1), query_gains);

  Softmax softmax[HELD_TILES];
  while (true) {
    const int next = chunk.start + SPLITS * CHUNK;
    if (next < position && next + CHUNK > launch.prefetch_positions && thread() % TEAM_THREADS < 2)
      prefetch_to_l2((lane() ? values : keys) + next * HEAD_WORDS, min(CHUNK, position - next) * HEAD_DIM * 2);
    if (chunk.start + CHUNK > position) chunk.add_fresh(key, value, position, width);
#pragma unroll
    for (int tile = 0; tile < HELD_TILES; ++tile) {
      const int row = (first_tile + tile) * 16 + quad();
      if (tile < tiles) chunk.attend(softmax[tile], queries[tile], {position + row / GROUP, position + (row + 8) / GROUP});
    }
    if (next >= end) break;
    chunk.load(keys, values, next, position);
  }

#pragma unroll
  for (int i = 0; i < HELD_TILES * 2; ++i) {
    const int tile = i / 2, half = i % 2, row = (first_tile + tile) * 16 + half * 8 + quad();
    const int token = row / GROUP, head = kv_head * GROUP + row % GROUP;
    if (tile >= tiles || token >= width || split * CHUNK > position + token) continue;
    const float total = softmax[tile].total[half], scale = __fdividef(1.f, total);
    const float *even = softmax[tile].sums[0] + half * 2, *odd = softmax[tile].sums[1] + half * 2;
    Partial& partial = mail[token].partials[split];
    publish(partial.attended[head] + in_team() * 8 + in_quad() * 2,
            uint2{pack(even[0] * scale, odd[0] * scale), pack(even[1] * scale, odd[1] * scale)});
    if (in_team() == 0 && in_quad() == 0) publish(partial.log_weight + head, __float_as_uint(softmax[tile].top[half] + __log2f(total)));
  }
}

// How a pass's attention is cut into jobs. A split's tiles go to one team, unless other teams would idle.
struct AttentionJobs {
  int splits, tiles, tiles_each, count;

  INLINE AttentionJobs() {
    splits = splits_up_to(pass.position + pass.width - 1);
    tiles = divide_up(pass.width * GROUP, 16);
    tiles_each = min(HELD_TILES, divide_up(tiles, max(1, BLOCKS * TEAMS / (KV_HEADS * splits))));
    count = KV_HEADS * splits * divide_up(tiles, tiles_each);
  }
};

INLINE void attend(Mailbox* mail, int layer, const AttentionJobs& jobs) {
  if (blockIdx.x >= jobs.count) return;
  sync_compute();
  for (int job = team() * BLOCKS + blockIdx.x; job < jobs.count; job += TEAMS * BLOCKS) {
    const int first_tile = job / KV_HEADS / jobs.splits * jobs.tiles_each;
    attend_split(mail, layer, job % KV_HEADS, job / KV_HEADS % jobs.splits, first_tile, min(jobs.tiles_each, jobs.tiles - first_tile));
  }
  sync_compute();
  mark(ATTEND);
}
