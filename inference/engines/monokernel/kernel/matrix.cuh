// How a matrix is dealt to the blocks, and where a block's warps add up their shares of it.
//
// Rows are dealt in pairs, so that one thread ends up with a gate and its up, or both halves of a
// rotation. A tile is up to eight pairs, stored as [unit of 32 columns][2][pair][64 bytes], so that a
// thread's 16 bytes are one operand of the tensor cores. The compute warps take the units in turn.
// In int8, 16 bytes hold both operands of a unit, and the tile ends with [pair][its two scales].
#pragma once
#include "block.cuh"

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
    const u32 block = blockIdx.x;
    if (ROUNDS && index < ROUNDS) return {int(index * BLOCKS + block) * 8, 8};
    const int begin = block * GRAINS / BLOCKS, end = (block + 1) * GRAINS / BLOCKS;
    return {DEALT + begin * GRAIN, (end - begin) * GRAIN};
  }

  // This block's.
  static INLINE int tiles() { return GRAINS >= BLOCKS ? TILES : ROUNDS + (tile(ROUNDS).pairs > 0); }
};

using Qkv = Matrix<(HEADS + 2 * KV_HEADS) * HEAD_DIM / 2, HIDDEN, QKV_WAIT, true, QKV_BIAS>;
using Output = Matrix<HIDDEN / 2, HEADS * HEAD_DIM, OUTPUT_WAIT, false, OUTPUT_BIAS>;
using GateUp = Matrix<INTERMEDIATE, HIDDEN, GATE_UP_WAIT, true, MLP_BIAS, 2>;
using Down = Matrix<HIDDEN / 2, INTERMEDIATE, DOWN_WAIT, false, MLP_BIAS>;
using Head = Matrix<divide_up(VOCAB, 2), HIDDEN, HEAD_WAIT, true, false>;

// One token's results for one pair of rows. It is not `real` when it lies past the tile or the pass.
struct Product {
  bool real;
  int tile, pair, group, token;
  float first, second;
};

// The compute warps fill this between the barriers SUMS_FREE and SUMS_READY, and the finishers empty it.
struct alignas(16) TileSums {
  float4 sums[MAX_WIDTH / 8][WARPS][32];  // [eight tokens][warp][lane]: a pair of rows, for two tokens
  float squares[MAX_WIDTH][WARPS];        // of a normed input, with its first tile
};
__shared__ TileSums tile_sums;
