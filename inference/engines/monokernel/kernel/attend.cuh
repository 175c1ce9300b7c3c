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
constexpr int HELD_TILES = smaller(divide_up(MAX_WIDTH * GROUP, 16), 3);  // more would spill
static_assert(MAX_WIDTH <= TEAM_THREADS / HEAD_THREADS, "a team takes in the pass's keys in one go");

INLINE int team() { return TEAMS == 1 ? 0 : u32(warp()) / TEAM_WARPS; }
INLINE int in_team() { return u32(warp()) % TEAM_WARPS; }
INLINE int team_row() { return u32(thread()) % TEAM_THREADS / HEAD_THREADS; }
INLINE void sync_team() { sync_threads(TEAM_BARRIERS + team(), TEAM_THREADS); }

INLINE int splits_up_to(int position) { return min(u32(position) / CHUNK + 1, SPLITS); }

INLINE u32* cached_head(int layer, bool values, int kv_head) {
  return launch.cache + size_t((layer * 2 + values) * KV_HEADS + kv_head) * launch.capacity * HEAD_WORDS;
}

// Rows are padded, so that two quads' reads fall in different banks. In `queries` and `weights`, rows r
// and r + 8 alternate word by word, which makes 16 bytes one operand of the tensor cores.
constexpr int PADDED_HEAD = HEAD_WORDS + 16;

struct alignas(16) TeamSpace {
  uint2 queries[8][HEAD_WORDS + 2];
  float tops[16][TEAM_WARPS];
  union {
    struct {
      u32 keys[MAX_WIDTH][PADDED_HEAD], values[MAX_WIDTH][PADDED_HEAD];
    } fresh;
    struct {
      uint2 weights[8][CHUNK / 2 + 2];
      float totals[16][TEAM_WARPS];
    };
  };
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

  // These two load what this thread holds of the chunk's positions from `low`, and before `low + count`.
  template <int ROW_WORDS, class Load> INLINE void fill_keys(const u32* rows, int low, u32 count, Load load) {
    const int first = in_team() * KEY_TILES * 8 + quad();
    rows += first * ROW_WORDS + in_quad() * 4;
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; ++tile)
#pragma unroll
      for (int unit = 0; unit < HEAD_DIM / 32; ++unit)
        if (u32(first - low + tile * 8) < count) load(keys[tile][unit], rows + (tile * 8 * ROW_WORDS + unit * 16));
  }

  template <int ROW_WORDS, class Load> INLINE void fill_values(const u32* rows, int low, u32 count, Load load) {
    const int first = in_quad() * 8;
    rows += first * ROW_WORDS + in_team() * 8 + quad();
#pragma unroll
    for (int unit = 0; unit < CHUNK / 32; ++unit) {
      if (unit * 32 + 32 <= low || unit * 32 >= low + int(count)) continue;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        if (u32(first - low + unit * 32 + i) < count) load(values[unit * 8 + i], rows + (unit * 32 + i) * ROW_WORDS);
    }
  }

  template <class Item> static INLINE void load_shared(Item& to, const void* from) { to = *reinterpret_cast<const Item*>(from); }

 public:
  // These two load what earlier passes cached, from `start` up to `end`. The rest is zero, because a weight of
  // zero would not hide a NaN.
  INLINE void load_keys(const u32* cached, int start, int end) {
    for (auto& tile : keys)
      for (uint4& key : tile) key = {};
    fill_keys<HEAD_WORDS>(pinned(cached + start * HEAD_WORDS), 0, max(0, end - start), [](auto& to, auto from) { load_fresh(to, from); });
  }

  INLINE void load_values(const u32* cached, int start, int end) {
    for (u32& value : values) value = 0;
    fill_values<HEAD_WORDS>(pinned(cached + start * HEAD_WORDS), 0, max(0, end - start), [](auto& to, auto from) { load_fresh(to, from); });
  }

  // This pass's own keys and values, from `first` on. They reach the cache too late to be read there.
  INLINE void add_fresh(int first, int width) {
    const auto& fresh = team_space().fresh;
    const auto load = [](auto& to, auto from) { load_shared(to, from); };
    fill_keys<PADDED_HEAD>(fresh.keys[0] - first * PADDED_HEAD, first, width, load);
    fill_values<PADDED_HEAD>(fresh.values[0] - first * PADDED_HEAD, first, width, load);
  }

  // The tile's queries are in the team's space. `visible` is how many of the chunk's positions each of
  // the thread's two rows may attend to.
  INLINE void attend(Softmax& softmax, const int (&visible)[2]) const {
    auto& space = team_space();
    const uint2 *queries = space.queries[quad()] + in_quad() * 4, *weights = space.weights[quad()] + in_quad() * 4;
    float scores[KEY_TILES][4] = {};
#pragma unroll
    for (int unit = 0; unit < HEAD_DIM / 32; ++unit) {
      uint4 a, b;
      load_shared(a, queries + unit * 16), load_shared(b, queries + unit * 16 + 2);
#pragma unroll
      for (int tile = 0; tile < KEY_TILES; ++tile) {
        multiply_add(scores[tile], a.x, a.y, a.z, a.w, keys[tile][unit].x, keys[tile][unit].y);
        multiply_add(scores[tile], b.x, b.y, b.z, b.w, keys[tile][unit].z, keys[tile][unit].w);
      }
    }
    const int first = in_team() * KEY_TILES * 8 + in_quad() * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = minus_infinity();
#pragma unroll
      for (int i = 0; i < KEY_TILES * 2; ++i) {
        float& score = scores[i / 2][row * 2 + i % 2];
        score = i / 2 * 8 + i % 2 < visible[row] - first ? score * SCORE_SCALE : minus_infinity();
        top = fmaxf(top, score);
      }
      top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
      top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
      if (in_quad() == 0) space.tops[row * 8 + quad()][in_team()] = top;
    }
    sync_team();
    u32 words[KEY_TILES][2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = softmax.top[row], total = 0;
#pragma unroll
      for (int from = 0; from < TEAM_WARPS; ++from) top = fmaxf(top, space.tops[row * 8 + quad()][from]);
#pragma unroll
      for (int tile = 0; tile < KEY_TILES; ++tile) {
        const float a = power_of_two(scores[tile][row * 2] - top), b = power_of_two(scores[tile][row * 2 + 1] - top);
        words[tile][row] = pack(a, b);
        total += a + b;
      }
      total += __shfl_xor_sync(ALL_LANES, total, 1);
      total += __shfl_xor_sync(ALL_LANES, total, 2);
      if (in_quad() == 0) space.totals[row * 8 + quad()][in_team()] = total;
      const float keep = top == softmax.top[row] ? 1.f : power_of_two(softmax.top[row] - top);
      softmax.top[row] = top, softmax.total[row] *= keep;
#pragma unroll
      for (int i = 0; i < 4; ++i) softmax.sums[i / 2][row * 2 + i % 2] *= keep;
    }
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; ++tile) space.weights[quad()][(first >> 1) + tile * 4] = {words[tile][0], words[tile][1]};
    sync_team();
#pragma unroll
    for (int unit = 0; unit < CHUNK / 32; ++unit) {
      uint4 a, b;
      load_shared(a, weights + unit * 16), load_shared(b, weights + unit * 16 + 2);
      const u32* v = values + unit * 8;
      multiply_add(softmax.sums[0], a.x, a.y, a.z, a.w, first_halves(v[0], v[1]), first_halves(v[2], v[3]));
      multiply_add(softmax.sums[1], a.x, a.y, a.z, a.w, second_halves(v[0], v[1]), second_halves(v[2], v[3]));
      multiply_add(softmax.sums[0], b.x, b.y, b.z, b.w, first_halves(v[4], v[5]), first_halves(v[6], v[7]));
      multiply_add(softmax.sums[1], b.x, b.y, b.z, b.w, second_halves(v[4], v[5]), second_halves(v[6], v[7]));
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) softmax.total[row] += add_up(space.totals[row * 8 + quad()]);
  }
};

// One team's job: some tiles of query rows, against one split of one KV head.
struct AttentionJob {
  int position, width, kv_head, split, first_tile, tiles;

  INLINE u32* cached(int layer, bool values) const { return cached_head(layer, values, kv_head); }
  INLINE void load_keys(Chunk& chunk, int layer, int start) const { chunk.load_keys(cached(layer, false), start, position); }
  INLINE void load_values(Chunk& chunk, int layer, int start) const { chunk.load_values(cached(layer, true), start, position); }
  INLINE u32 row_of(int tile, int row) const { return (first_tile + tile) * 16 + row; }

  // `chunk` holds the split's first chunk. HELD is at least the job's number of tiles.
  template <int HELD> INLINE void run(Mailbox* mail, int layer, Chunk& chunk) const {
    const HeadGains query_gains(layer, false), key_gains(layer, true);
    const auto has = [&](int tile) { return tile == 0 || tile < tiles; };

    // Items: a piece of this thread's row of each tile, then of its token's key, then of its value.
    const bool has_fresh = team_row() < width && u32(position + team_row()) / CHUNK % SPLITS == split;
    const u32* sources[HELD + 2];
#pragma unroll
    for (int i = 0; i < HELD + 2; ++i) {
      const u32 row = row_of(i, team_row());
      const int head = i < HELD ? kv_head * GROUP + row % GROUP : HEADS + (i - HELD) * KV_HEADS + kv_head;
      sources[i] = mail[i < HELD ? row / GROUP : team_row()].qkv[head] + in_head() * 4;
    }
    uint4 items[HELD + 2];
    receive(
        items, [&](int i) { return i < HELD ? has(i) && row_of(i, team_row()) < width * GROUP : has_fresh; },
        [&](int i) { return sources[i]; });
    mark(ATTEND_WAIT);
    const HeadPiece key = turned(items[HELD], min(team_row(), width - 1), key_gains), value = unturned(items[HELD + 1]);
    HeadPiece queries[HELD];
#pragma unroll
    for (int tile = 0; tile < HELD; ++tile) queries[tile] = turned(items[tile], min(row_of(tile, team_row()) / GROUP, width - 1), query_gains);

    Softmax softmax[HELD];
    TeamSpace& space = team_space();
    for (int start = split * CHUNK;;) {
      const int next = start + SPLITS * CHUNK;
      if (next < position && next + CHUNK > launch.prefetch_positions && thread() % TEAM_THREADS < 2)
        prefetch_to_l2(cached(layer, lane()) + next * HEAD_WORDS, min(CHUNK, position - next) * HEAD_DIM * 2);
      const bool ends_fresh = start + CHUNK > position;
      if (ends_fresh) key.store(space.fresh.keys[team_row()]), value.store(space.fresh.values[team_row()]);
#pragma unroll
      for (int tile = 0; tile < HELD; ++tile) {
        if (!has(tile)) break;
        queries[tile].store_alternate(&space.queries[team_row() & 7][0].x + (team_row() >> 3));
        sync_team();
        if (tile == 0 && ends_fresh) chunk.add_fresh(position - start, width);
        const int first_visible = position + 1 - start;
        chunk.attend(softmax[tile], {first_visible + int(row_of(tile, quad()) / GROUP), first_visible + int(row_of(tile, quad() + 8) / GROUP)});
      }
      if (next >= position + width) break;
      start = next;
      load_keys(chunk, layer, start), load_values(chunk, layer, start);
      sync_team();  // the fresh keys share their space with the weights
    }
#pragma unroll
    for (int tile = 0; tile < HELD; ++tile)
      if (has(tile)) send(mail, softmax[tile], tile);
    if (has_fresh && first_tile == 0) {
      key.store(cached(layer, false) + (position + team_row()) * HEAD_WORDS);
      value.store(cached(layer, true) + (position + team_row()) * HEAD_WORDS);
    }
  }

  // A token that sees nothing of this split sends nothing, and merge.cuh does not ask.
  INLINE void send(Mailbox* mail, const Softmax& softmax, int tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 row = row_of(tile, half * 8 + quad());
      const int token = row / GROUP, head = kv_head * GROUP + row % GROUP;
      const bool real = token < width && split * CHUNK <= position + token;
      const float total = softmax.total[half], scale = __fdividef(1.f, total);
      const float *even = softmax.sums[0] + half * 2, *odd = softmax.sums[1] + half * 2;
      const uint2 words = {pack(even[0] * scale, odd[0] * scale), pack(even[1] * scale, odd[1] * scale)};
      const u32 log_weight = __float_as_uint(softmax.top[half] + __log2f(total));
      Partial& partial = mail[token].partials[split];
      if (real) publish(partial.attended[head] + in_team() * 8 + in_quad() * 2, words);
      if (real && in_team() == 0 && in_quad() == 0) publish(partial.log_weight + head, log_weight);
    }
  }
};

// How a pass's attention is cut into jobs. A split's tiles go to one team, unless other teams would idle.
class Attention {
  const int first_index = uniform(team()) * BLOCKS + blockIdx.x;
  int splits, tiles, tiles_each, count;
  AttentionJob first;

  INLINE AttentionJob job(u32 index) const {
    const int first_tile = index / KV_HEADS / splits * tiles_each;
    return {position, width, int(index % KV_HEADS), int(index / KV_HEADS % splits), first_tile, min(tiles_each, tiles - first_tile)};
  }

 public:
  const int position = uniform(pass.position), width = uniform(pass.width);

  INLINE Attention() {
    splits = splits_up_to(position + width - 1);
    tiles = divide_up(width * GROUP, 16);
    tiles_each = min(HELD_TILES, divide_up(tiles, max(1, BLOCKS * TEAMS / (KV_HEADS * splits))));
    count = KV_HEADS * splits * divide_up(tiles, tiles_each);
    first = job(first_index);
  }

  // Values take longest to load, so they start before the layer does, and keys while the queries travel.
  INLINE Chunk first_chunk(int layer) const {
    Chunk chunk = {};
    if (first_index < count) first.load_values(chunk, layer, first.split * CHUNK);
    return chunk;
  }

  INLINE void attend(Mailbox* mail, int layer, Chunk& chunk) const {
    int index = first_index;
    if (index >= count) return;
    AttentionJob current = first;
    current.load_keys(chunk, layer, current.split * CHUNK);
    while (true) {
      if (HELD_TILES == 1 || tiles_each == 1) current.run<1>(mail, layer, chunk);
      else current.run<HELD_TILES>(mail, layer, chunk);
      if ((index += TEAMS * BLOCKS) >= count) break;
      current = job(index);
      current.load_keys(chunk, layer, current.split * CHUNK);
      current.load_values(chunk, layer, current.split * CHUNK);
      sync_team();
    }
    mark(ATTEND);
  }
};
