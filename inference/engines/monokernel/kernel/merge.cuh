// Joins the splits of attention. One warp takes 32 dimensions of one head of one token.
#pragma once
#include "attend.cuh"
#include "matrix.cuh"

template <int ROUNDS, int WIDEST> INLINE void merge_piece(Mailbox& mail, int token, u32 piece, int splits) {
  const int head = piece / (HEAD_DIM / 32), word = piece % (HEAD_DIM / 32) * 16 + in_quad() * 4;
  const auto wanted = [&](int round) { return round * 8 + quad() < splits; };
  const u32 *first_values = pinned(mail.partials[quad()].attended[head] + word),
            *first_weight = pinned(mail.partials[quad()].log_weight + head);
  constexpr int ROUND_WORDS = 8 * sizeof(Partial) / 4;
  uint4 values[ROUNDS];
  u32 log_weights[ROUNDS];
  for (Patience patience;;) {
    request(values, wanted, [&](int round) { return first_values + round * ROUND_WORDS; });
    request(log_weights, wanted, [&](int round) { return first_weight + round * ROUND_WORDS; });
    u32 of_all = 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) of_all = max(of_all, max(largest(values[round]), log_weights[round]));
    if (__all_sync(ALL_LANES, of_all != EMPTY) || patience.lost()) break;
  }
  mark(MERGE_WAIT);

  float top = minus_infinity(), total = 0, sums[8] = {};
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round)
    if (wanted(round)) top = fmaxf(top, __uint_as_float(log_weights[round]));
#pragma unroll
  for (int apart = 4; apart < 32; apart *= 2) top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, apart));
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    const float weight = wanted(round) ? power_of_two(__uint_as_float(log_weights[round]) - top) : 0.f;
    const u32 words[4] = {values[round].x, values[round].y, values[round].z, values[round].w};
    total += weight;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[2 * i] = fmaf(weight, unpack(words[i]).x, sums[2 * i]);
      sums[2 * i + 1] = fmaf(weight, unpack(words[i]).y, sums[2 * i + 1]);
    }
  }
#pragma unroll
  for (int apart = 4; apart < 32; apart *= 2) {
    total += __shfl_xor_sync(ALL_LANES, total, apart);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], apart);
  }
  const float scale = __fdividef(1.f, total);
  const auto scaled = [&](int i) {
    return pack(sums[2 * i] * scale * Output::boost(i), sums[2 * i + 1] * scale * Output::boost(i));
  };
  u32* place = input_word(mail.attended, Output::place(head * HEAD_WORDS + word), token, WIDEST > 1);
  if (quad() == 0) publish(place, uint4{scaled(0), scaled(1), scaled(2), scaled(3)});
}

// Pieces are dealt from the last block down, because attention's jobs are dealt from the first up.
template <int WIDEST> INLINE void merge(Mailbox* mail) {
  const int position = uniform(pass.position), width = pass_width<WIDEST>();
  constexpr u32 PIECES = HEADS * HEAD_DIM / 32;
  for (u32 job = uniform(warp()) * BLOCKS + BLOCKS - 1 - blockIdx.x; job < width * PIECES; job += WARPS * BLOCKS) {
    const int token = job / PIECES, splits = splits_up_to(position + depth_of<WIDEST>(token));
    if (splits <= 8 || SPLITS <= 8)
      merge_piece<1, WIDEST>(mail[token], token, job % PIECES, splits);
    else if (splits <= 24 && SPLITS > 32)
      merge_piece<3, WIDEST>(mail[token], token, job % PIECES, splits);
    else
      merge_piece<divide_up(SPLITS, 8), WIDEST>(mail[token], token, job % PIECES, splits);
  }
  mark(MERGE);
}
