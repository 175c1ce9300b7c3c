// A matrix times the pass's tokens, with the weights from the ring and the input from a mailbox.
// Each token has a column of the tensor-core instruction to itself, so its result does not depend on
// the others. finish.cuh takes it from there.
#pragma once
#include "mail.cuh"
#include "matrix.cuh"
#include "profile.cuh"
#include "ring.cuh"

constexpr int STEPS_PER_WAIT = INT8 ? 6 : 3;  // a step is one unit for each warp
constexpr int BATCH_ITEMS = 12;               // 16-byte loads in one batch of a long input

// This thread's part of STEPS x 256 columns of an input, for GROUPS eights of tokens.
template <class M, int GROUPS, int STEPS> struct Input {
  uint4 items[STEPS * GROUPS];

  static INLINE bool present(int start, int i) { return start + i / GROUPS < M::STEPS; }

  // A warp whose unit is past the last reads the last, and multiplies it by zero.
  static INLINE const u32* where(const u32* const (&rows)[GROUPS], int start, int i) {
    const int first_unit = (start + i / GROUPS) * WARPS;
    const int back = first_unit + WARPS > M::UNITS ? max(0, first_unit + warp() - (M::UNITS - 1)) : 0;
    return rows[i % GROUPS] + (first_unit - back) * 16;
  }

  INLINE void start_loading(const u32* const (&rows)[GROUPS], int start, int tokens_left) {
    request(
        items, [&](int i) { return present(start, i) && i % GROUPS * 8 < tokens_left; },
        [&](int i) { return where(rows, start, i); });
  }

  INLINE void finish_loading(const u32* const (&rows)[GROUPS], int start) {
    collect(items, [&](int i) { return where(rows, start, i); });
  }
};

template <int GROUPS> class Projector {
  RingReader& ring;
  const int width = uniform(pass.width);
  const u32 my_sums = kept(shared_address(&tile_sums.sums[0][warp()][lane()]));
  const int my_warp = uniform(warp()), my_lane = kept(lane());

  INLINE int tokens_left() const { return width - (my_lane >> 2); }  // from this thread's first on

  using Sums = float[GROUPS][2][4];

  INLINE int place_in_piece(int pairs) const { return min(my_lane >> 2, pairs - 1) * 64 + (my_lane & 3) * 16; }

  template <class M, int STEPS>
  INLINE void multiply(Sums& sums, const Input<M, GROUPS, STEPS>& input, int start, int pairs) {
    constexpr int READS = INT8 ? 1 : 2;  // for each unit
    const int read_bytes = pairs * 64, offset = my_warp * READS * read_bytes + place_in_piece(pairs);
#pragma unroll
    for (int step = 0; step < STEPS; step += STEPS_PER_WAIT) {
      const int units = smaller(smaller(STEPS_PER_WAIT, STEPS - step) * WARPS, M::UNITS - (start + step) * WARPS);
      if (units <= 0) break;
      uint4 weights[STEPS_PER_WAIT][READS] = {};
      ring.await(units * READS * read_bytes);
#pragma unroll
      for (int i = 0; i * WARPS < units; ++i)
#pragma unroll
        for (int read = 0; read < READS; ++read)
          if ((i + 1) * WARPS <= units || i * WARPS + my_warp < units)
            weights[i][read] = ring.read(offset + (i * WARPS * READS + read) * read_bytes);
      ring.release(units * READS * read_bytes);
#pragma unroll
      for (int i = 0; i * WARPS < units; ++i) {
        const uint4 a = INT8 ? operand(weights[i][0].x, weights[i][0].y) : weights[i][0];
        const uint4 b = INT8 ? operand(weights[i][0].z, weights[i][0].w) : weights[i][READS - 1];
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
          const uint4 x = input.items[(step + i) * GROUPS + group];
          multiply_add(sums[group][0], a.x, a.y, a.z, a.w, x.x, x.y);
          multiply_add(sums[group][1], b.x, b.y, b.z, b.w, x.z, x.w);
        }
      }
    }
  }

  static INLINE uint4 operand(u32 low, u32 high) {
    return {widen(low), widen(low >> 8), widen(high), widen(high >> 8)};
  }

  INLINE float2 row_scales(int pairs) {
    if (!INT8) return {1, 1};
    ring.await(pairs * 64);
    const uint4 scales = ring.read(place_in_piece(pairs));
    ring.release(pairs * 64);
    return {__uint_as_float(scales.x), __uint_as_float(scales.y)};
  }

  // RMS norm's gain is folded into the weights, and its scale is applied to the product. The sum of
  // squares is the diagonal of the input times itself.
  template <class M> INLINE void square(float (&squares)[GROUPS], const Input<M, GROUPS, M::STEPS>& input) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      float low[4] = {}, high[4] = {};
#pragma unroll
      for (int step = 0; step < M::STEPS; ++step)
        if ((step + 1) * WARPS <= M::UNITS || step * WARPS + my_warp < M::UNITS) {
          const uint4 x = input.items[step * GROUPS + group];
          multiply_add(low, x.x, x.z, x.y, x.w, x.x, x.y);
          multiply_add(high, x.x, x.z, x.y, x.w, x.z, x.w);
        }
      squares[group] = my_lane & 4 ? low[1] + high[3] : low[0] + high[2];
    }
  }

  INLINE void hand_over(const Sums& sums, int pairs, bool with_squares = false, const float (&squares)[GROUPS] = {}) {
    const float2 scale = row_scales(pairs);
    sync_threads(SUMS_FREE, THREADS + FINISHERS);
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      const auto &a = sums[group][0], &b = sums[group][1];
      const auto joined = [&](int i, float by) { return INT8 ? (a[i] + b[i]) * by : a[i] + b[i]; };
      store_shared_at(my_sums + group * sizeof(tile_sums.sums[0]),
                      {joined(0, scale.x), joined(2, scale.y), joined(1, scale.x), joined(3, scale.y)});
      if (with_squares && (my_lane & 3) == my_lane >> 3)
        tile_sums.squares[group * 8 + (my_lane >> 2)][my_warp] = squares[group];
    }
    arrive(SUMS_READY, THREADS + FINISHERS);
  }

  // Polling a wide input would crowd L2, so wait for its first token alone. The rest come with it.
  template <class M> INLINE void scout(const u32* row) {
    uint4 items[divide_up(M::STEPS, 8)];
    const auto where = [&](int i) {
      return row + min((i * 8 + (my_lane >> 2)) * WARPS + my_warp, M::UNITS - 1) * 16 + (my_lane & 3) * 4;
    };
    receive(items, [](int) { return true; }, where);
  }

  // An input that fits the registers is read once.
  template <class M> INLINE void project_held(const u32* const (&rows)[GROUPS]) {
    Input<M, GROUPS, M::STEPS> input;
    float squares[GROUPS] = {};
    input.start_loading(rows, 0, tokens_left());
    input.finish_loading(rows, 0);
    mark(M::STAGE);
    if (M::NORMED) square(squares, input);
    const int tiles = M::tiles(), last_pairs = M::tile(M::ROUNDS).pairs;
#pragma unroll 1
    for (int index = 0; index < tiles; ++index) {
      Sums sums = {};
      const int pairs = index < M::ROUNDS ? 8 : last_pairs;
      multiply(sums, input, 0, pairs);
      hand_over(sums, pairs, M::NORMED && index == 0, squares);
    }
  }

  // A longer one passes through them for each tile, one batch loading while another is used.
  template <class M> INLINE void project_streamed(const u32* const (&rows)[GROUPS]) {
    constexpr int BATCHES = divide_up(M::STEPS * GROUPS, BATCH_ITEMS), STEPS = divide_up(M::STEPS, BATCHES);
#pragma unroll 1
    for (int index = 0; index < M::tiles(); ++index) {
      Input<M, GROUPS, STEPS> inputs[2];
      Sums sums = {};
      inputs[0].start_loading(rows, 0, tokens_left());
#pragma unroll
      for (int batch = 0; batch < BATCHES; ++batch) {
        if (batch + 1 < BATCHES) inputs[~batch & 1].start_loading(rows, (batch + 1) * STEPS, tokens_left());
        inputs[batch & 1].finish_loading(rows, batch * STEPS);
        mark(M::STAGE);
        multiply(sums, inputs[batch & 1], batch * STEPS, M::tile(index).pairs);
        mark(M::STAGE + 1);
      }
      hand_over(sums, M::tile(index).pairs);
    }
  }

 public:
  INLINE Projector(RingReader& ring) : ring(ring) {}

  // row(token) is a token's input.
  template <class M, class Row> INLINE void project(Row row) {
    const u32* rows[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group)
      rows[group] = pinned(row(min(group * 8 + (my_lane >> 2), width - 1)) + (my_warp * 16 + (my_lane & 3) * 4));
    if (M::STAGE != OUTPUT_WAIT) let_writes_land();
    if constexpr (M::NORMED || M::STEPS * GROUPS <= 2 * BATCH_ITEMS) {
      if (width > 2) scout<M>(row(0));
      project_held<M>(rows);
    } else {
      project_streamed<M>(rows);
    }
    mark(M::STAGE + 1);
  }
};
