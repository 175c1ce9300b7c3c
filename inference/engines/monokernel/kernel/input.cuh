// A matrix's input, on its way from a mailbox to the registers.
#pragma once
#include "tile.cuh"

// Where a thread's part of each of its tokens' inputs starts, if it has that token.
template <int GROUPS> struct Source {
  const u32* rows[GROUPS];
  bool wanted[GROUPS];
};

// A warp's part of some steps of one token's input, spread over its quads. A poll is then an eighth as long
// as it is when one quad loads it all. TRADES: the pass has more tokens.
template <class M, int STEPS, bool TRADES> struct Scout {
  static constexpr int APART = 8 / M::ITEMS;  // steps
  uint4 pieces[divide_up(STEPS, APART)];
  const u32* first;

  INLINE const u32* where(int i) const { return first + i * APART * (M::STEP / 2); }

  INLINE void start_loading(const u32* my_part, Columns<M> columns, int start) {
    const u32 ahead = u32(columns.quad) / M::ITEMS, item = u32(columns.quad) % M::ITEMS;
    first = pinned(my_part + (start + ahead) * (M::STEP / 2) + item * 16 + TRADES * (item % 2) * TRADED);
    const auto wanted = [&](int i) {
      const int end = (i + 1) * APART, step = i * APART + ahead;
      if (end <= STEPS && (start + end) * M::STEP <= M::COLUMNS) return true;
      return step < STEPS && (start + step) * M::STEP + columns.mine < M::COLUMNS;
    };
    request(pieces, wanted, [&](int i) { return where(i); });
  }

  INLINE void finish_loading() {
    collect(pieces, [&](int i) { return where(i); });
  }

  // Moves it all to the first quad, through the sums of the second eight tokens, which such a pass lacks.
  INLINE void gather(uint4 (&items)[STEPS * M::ITEMS], Columns<M> columns) const {
    const u32 mine = shared_address(&tile_sums.sums[1][0][0]) + columns.thread * 16;
#pragma unroll
    for (int piece = 0; piece * 8 < STEPS * M::ITEMS; ++piece) {
      __syncwarp();
      store_shared_at(mine, pieces[piece]);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 8; ++i)
        if (piece * 8 + i < STEPS * M::ITEMS && columns.quad == 0) items[piece * 8 + i] = load_shared_at(mine + i * 64);
    }
  }
};

// This thread's part of some steps of an input, for each eight tokens. What it doesn't have is zero.
template <class M, int WIDEST, int STEPS = M::STEPS> struct Input {
  static constexpr int GROUPS = divide_up(WIDEST, 8), HELD = STEPS, EACH_STEP = M::ITEMS * GROUPS;
  uint4 items[STEPS * EACH_STEP], gains[STEPS * M::ITEMS];  // [step][item][eight tokens], and [step][item]
  Totals<M, GROUPS> totals[STEPS];
  float squares[GROUPS];
  Scout<M, STEPS, false> scout;  // loads a lone token

  static INLINE const u32* where(const Source<GROUPS>& source, int start, int i) {
    const int item = i / GROUPS % M::ITEMS;
    return source.rows[i % GROUPS] + (start + i / EACH_STEP) * (M::STEP / 2) + item * 16 + item % 2 * TRADED;
  }

  INLINE void start_loading(const Source<GROUPS>& source, Columns<M> columns, int start) {
    if constexpr (WIDEST == 1)
      scout.start_loading(source.rows[0], columns, start);
    else
      request(
          items, [&](int i) { return columns.has(start + i / EACH_STEP) && source.wanted[i % GROUPS]; },
          [&](int i) { return where(source, start, i); });
  }

  INLINE void finish_loading(const Source<GROUPS>& source, Columns<M> columns, int start) {
    if constexpr (WIDEST == 1) {
      for (uint4& item : items) item = {};
      scout.finish_loading();
      scout.gather(items, columns);
    } else {
      collect(items, [&](int i) { return where(source, start, i); });
    }
  }

  INLINE void read_gains(RingReader& ring, Columns<M> columns) {
    ring.await(GAINS_SPAN);
#pragma unroll
    for (int item = 0; item < STEPS * M::ITEMS; ++item) {
      const int step = item / M::ITEMS, column = step * M::STEP + columns.mine + M::column_of(item % M::ITEMS);
      gains[item] = columns.has(step) ? load_shared_at(ring.address(2 * column)) : uint4{};
      if (M::RAW) gains[item] = multiply_words(gains[item], {EVEN_BOOSTS, ODD_BOOSTS, EVEN_BOOSTS, ODD_BOOSTS});
    }
    ring.release(GAINS_SPAN);
  }

  // The total is the input times a row whose codes are all 1.
  INLINE void add_up_units() {
    if (!M::RAW) return;
    const uint4 ones = raw_codes(0x11111111);
#pragma unroll
    for (int i = 0; i < STEPS * M::PARTS * GROUPS; ++i) {
      const int step = i / GROUPS / M::PARTS, part = i / GROUPS % M::PARTS;
      float sums[4] = {};
#pragma unroll
      for (int item = part * M::PART_ITEMS; item < (part + 1) * M::PART_ITEMS; ++item) {
        const uint4 x = items[step * EACH_STEP + item * GROUPS + i % GROUPS];
        multiply_add(sums, ones.x, ones.x, ones.y, ones.y, x.x, x.y);
        multiply_add(sums, ones.x, ones.x, ones.y, ones.y, x.z, x.w);
      }
      totals[step][part][i % GROUPS] = {sums[0], sums[1]};
    }
  }

  // RMS norm's gain is applied here, and its scale to the product. The sum of squares is the diagonal of
  // the input times itself.
  INLINE void norm(bool odd_quad) {
    float low[2][GROUPS][4] = {}, high[2][GROUPS][4] = {};
#pragma unroll
    for (int i = 0; i < STEPS * EACH_STEP; ++i) {
      uint4& x = items[i];
      multiply_add(low[i / GROUPS % 2][i % GROUPS], x.x, x.y, x.z, x.w, x.x, x.z);
      multiply_add(high[i / GROUPS % 2][i % GROUPS], x.x, x.y, x.z, x.w, x.y, x.w);
      x = multiply_words(x, gains[i / GROUPS]);
    }
#pragma unroll
    for (int i = 0; i < GROUPS; ++i) {
      const auto diagonal = [&](int j) {
        return (low[0][i][j] + low[1][i][j]) + (high[0][i][2 + j] + high[1][i][2 + j]);
      };
      squares[i] = odd_quad ? diagonal(1) : diagonal(0);
    }
  }
};
