// A matrix times the pass's tokens, with the weights from the ring and the input from a mailbox.
//
// Rows are dealt in pairs, so that one thread ends up with a gate and its up, or both halves of a
// rotation. A tile is up to eight pairs, stored as [unit of 32 columns][2][pair][64 bytes], so that a
// thread's 16 bytes are one operand of the tensor cores.
// Warps take the units in turn, and their sums meet in shared memory in a fixed order. Each token has
// a column of the tensor-core instruction to itself, so its result does not depend on the others.
#pragma once
#include "mail.cuh"
#include "profile.cuh"
#include "ring.cuh"

struct Tile {
  int first, pairs;
};

// Whole tiles go round the blocks, so the first rows of a result are ready first. What is left is
// shared out evenly, GRAIN pairs at a time. packing.py deals the same way.
template <int PAIRS_, int COLUMNS, int STAGE_, bool NORMED_, bool BIASED_, int GRAIN = 1> struct Matrix {
  static constexpr int PAIRS = PAIRS_, STAGE = STAGE_, UNITS = COLUMNS / 32, STEPS = divide_up(UNITS, WARPS);
  static constexpr bool NORMED = NORMED_, BIASED = BIASED_;
  static constexpr int ROUNDS = PAIRS / (8 * BLOCKS), DEALT = ROUNDS * 8 * BLOCKS, GRAINS = (PAIRS - DEALT) / GRAIN;
  static constexpr int TILES = ROUNDS + (GRAINS > 0);

  static INLINE Tile tile(int index) {
    const int block = blockIdx.x;
    if (index < ROUNDS) return {(index * BLOCKS + block) * 8, 8};
    const int begin = block * GRAINS / BLOCKS, end = (block + 1) * GRAINS / BLOCKS;
    return {DEALT + begin * GRAIN, (end - begin) * GRAIN};
  }
};

// One token's results for one pair of rows.
struct Product {
  int tile, pair, token;
  float first, second;
};

// The token for which this thread finishes products. Its pair of a tile is its quad.
INLINE int finished_token() { return warp() / 2 * 8 + in_quad() * 2 + warp() % 2; }

struct ProjectSpace {
  float4 sums[2][MAX_WIDTH / 8][WARPS][32];  // two sides, so that one barrier a tile is enough
  float squares[MAX_WIDTH][WARPS];
};

// GROUPS is the number of eights of tokens that the pass may have.
template <int GROUPS> class Projector {
  RingReader& ring;
  const int width;
  int side = 0;

  using Sums = float[GROUPS][2][4];

  // Adds STEPS x 256 columns of a tile, from the step `start`.
  template <class M, int STEPS>
  INLINE void multiply(Sums& sums, const uint4 (&input)[STEPS * GROUPS], int start, int pairs) {
    const int half_bytes = pairs * 64, offset = warp() * 2 * half_bytes + min(quad(), pairs - 1) * 64 + in_quad() * 16;
#pragma unroll
    for (int step = 0; step < STEPS; step += STEPS_PER_WAIT) {
      const int steps = smaller(STEPS_PER_WAIT, STEPS - step);
      const int units = max(0, min(steps * WARPS, M::UNITS - (start + step) * WARPS));
      uint4 first[STEPS_PER_WAIT] = {}, second[STEPS_PER_WAIT] = {};
      ring.await(units * 2 * half_bytes);
#pragma unroll
      for (int i = 0; i < steps; ++i)
        if ((i + 1) * WARPS <= units || i * WARPS + warp() < units) {
          first[i] = ring.read(offset + i * WARPS * 2 * half_bytes);
          second[i] = ring.read(offset + (i * WARPS * 2 + 1) * half_bytes);
        }
#pragma unroll
      for (int i = 0; i < steps; ++i)
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
          const uint4 a = first[i], b = second[i], x = input[(step + i) * GROUPS + group];
          multiply_add(sums[group][0], a.x, a.y, a.z, a.w, x.x, x.y);
          multiply_add(sums[group][1], b.x, b.y, b.z, b.w, x.z, x.w);
        }
      ring.release(units * 2 * half_bytes, sums[0][0][0] + sums[0][1][0]);
    }
  }

  // RMS norm's gain is folded into the weights, and its scale is applied to the product. The sum of
  // squares is the diagonal of the input times itself.
  template <int COUNT> INLINE void square(const uint4 (&input)[COUNT]) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      float low[4] = {}, high[4] = {};
#pragma unroll
      for (int i = group; i < COUNT; i += GROUPS) {
        const uint4 x = input[i];
        multiply_add(low, x.x, 0, x.y, 0, x.x, x.y);
        multiply_add(high, x.z, 0, x.w, 0, x.z, x.w);
      }
      if (in_quad() == quad() / 2)
        workspace<ProjectSpace>().squares[group * 8 + quad()][warp()] = quad() % 2 ? low[1] + high[1] : low[0] + high[0];
    }
  }

  static INLINE float norm_scale(int token) {
    float total = 0;
#pragma unroll
    for (int from = 0; from < WARPS; ++from) total += workspace<ProjectSpace>().squares[token][from];
    return rsqrtf(fmaf(total, 1.f / HIDDEN, NORM_EPS));
  }

  INLINE float2 add_up_warps(const Sums& sums) {
    auto& shared = workspace<ProjectSpace>().sums[side ^= 1];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      const auto &a = sums[group][0], &b = sums[group][1];
      shared[group][warp()][lane()] = {a[0] + b[0], a[2] + b[2], a[1] + b[1], a[3] + b[3]};
    }
    sync_compute();
    float2 total = {};
    if (finished_token() < width)
#pragma unroll
      for (int from = 0; from < WARPS; ++from) {
        const float2 part = reinterpret_cast<const float2*>(&shared[warp() / 2][from][lane()])[warp() % 2];
        total.x += part.x, total.y += part.y;
      }
    return total;
  }

 public:
  INLINE Projector(RingReader& ring) : ring(ring), width(pass.width) {}

  // row(token) is a token's input. finish(product) runs in the thread that holds the product.
  template <class M, class Row, class Finish> INLINE void project(Row row, const float2* biases, Finish finish) {
    // An input that fits the registers is read once. A longer one passes through them in batches.
    constexpr int BATCHES = M::STEPS * GROUPS <= 32 ? 1 : divide_up(M::STEPS * GROUPS, BATCH_ITEMS);
    constexpr int STEPS = divide_up(M::STEPS, BATCHES), ITEMS = STEPS * GROUPS;
    static_assert(BATCHES == 1 || !M::NORMED);
    const u32* rows[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) rows[group] = pinned(row(min(group * 8 + quad(), width - 1)) + (warp() * 16 + in_quad() * 4));
    int start = 0;
    const int tokens_left = width - quad(), steps_left = divide_up(M::UNITS - warp(), WARPS);
    const auto where = [&](int i) { return rows[i % GROUPS] + start * WARPS * 16 + i / GROUPS * WARPS * 16; };
    const auto wanted = [&](int i) {
      const bool whole_step = BATCHES == 1 && i / GROUPS < M::UNITS / WARPS;
      return i % GROUPS * 8 < tokens_left && (whole_step || i / GROUPS < steps_left - start);
    };

    uint4 input[ITEMS];
    float scale = 1;
#pragma unroll 1
    for (int index = 0; index < M::TILES; ++index) {
      const Tile tile = M::tile(index);
      if (M::ROUNDS && !tile.pairs) break;
      const bool finishes = finished_token() < width && quad() < tile.pairs;
      const float2 bias = M::BIASED && finishes ? __ldg(biases + tile.first + quad()) : float2{};
      Sums sums = {};
      if constexpr (BATCHES == 1) {
        if (index == 0) {
          if (width > launch.scout_above) scout<M>(row(0));
          receive(input, wanted, where);
          mark(M::STAGE);
          if (M::NORMED) square(input);
        }
        multiply<M, STEPS>(sums, input, 0, tile.pairs);
      } else {
        uint4 next[ITEMS];
        start = 0;
        request(next, wanted, where);
#pragma unroll 1
        while (start < M::STEPS) {
          collect(next, where);
          mark(M::STAGE);
#pragma unroll
          for (int i = 0; i < ITEMS; ++i) input[i] = next[i];
          start += STEPS;
          request(next, wanted, where);
          multiply<M, STEPS>(sums, input, start - STEPS, tile.pairs);
          mark(M::STAGE + 1);
        }
      }
      const float2 total = add_up_warps(sums);
      if (finishes) {
        if (M::NORMED && index == 0) scale = norm_scale(finished_token());
        finish(Product{index, tile.first + quad(), finished_token(), fmaf(total.x, scale, bias.x), fmaf(total.y, scale, bias.y)});
      }
      __syncwarp();
    }
    mark(M::STAGE + 1);
  }

 private:
  // Polling a wide input would crowd L2, so wait for its first token alone. The rest come with it.
  template <class M> INLINE void scout(const u32* row) {
    uint4 items[divide_up(M::STEPS, 8)];
    const auto unit = [](int i) { return (i * 8 + quad()) * WARPS + warp(); };
    receive(items, [&](int i) { return unit(i) < M::UNITS; }, [&](int i) { return row + unit(i) * 16 + in_quad() * 4; });
  }
};
