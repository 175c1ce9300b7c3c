// Gumbel-max sampling, the twin of sampling.py. Each block votes for the best token among its rows
// of the head, and every block counts all the votes.
#pragma once
#include "project.cuh"

using Head = Matrix<divide_up(VOCAB, 2), HIDDEN, HEAD_WAIT, true, false>;

// A vote is a score above an id, so the larger vote wins, and the lower id on a tie.
// Three values outrank every token: these two, and a vote that never came.
constexpr u64 TIMED_OUT = ~0ull - 1, CANCELLED = ~0ull - 2;

INLINE u32 ordered(float score) {
  const u32 bits = __float_as_uint(score);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

INLINE float unordered(u32 key) { return __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key); }
INLINE u64 vote_for(int id, float score) { return u64(ordered(score)) << 32 | u32(VOCAB - 1 - id); }
INLINE int voted_token(u64 vote) { return VOCAB - 1 - u32(vote); }

INLINE bool filtering() { return launch.temperature && (launch.top_k || launch.top_p < 1); }

INLINE u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// The noise of `id` as a candidate to follow the pass's `token`.
INLINE float gumbel_noise(int token, int id) {
  constexpr u64 GOLDEN_RATIO = 0x9E3779B97F4A7C15;
  const u64 counter = u64(pass.position + token + 1) << 32 | u32(id);
  const u32 bits = scramble(scramble(launch.seed + GOLDEN_RATIO) + counter * GOLDEN_RATIO) >> 32;
  return -logf(-log1pf(-fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f)));
}

// For the repetition penalty: where each of this block's tokens first appears, drafts included.
constexpr int NEVER = 0x7fffffff;
__shared__ int first_seen[Head::TILES][16];

INLINE int* first_seen_of(int id) {
  const int index = id / 2 / (8 * BLOCKS);
  const Tile tile = Head::tile(index);
  const u32 row = id - tile.first * 2;
  return row < tile.pairs * 2 ? &first_seen[index][row] : nullptr;
}

INLINE void note_seen(int id, int position) {
  if (int* seen = first_seen_of(id)) atomicMin(seen, position);
}

INLINE void forget_seen(int id, int position) {
  if (int* seen = first_seen_of(id)) atomicCAS(seen, position, NEVER);
}

INLINE void note_prompt() {
  for (int i = thread(); i < Head::TILES * 16; i += THREADS) first_seen[i / 16][i % 16] = NEVER;
  sync_compute();
  if (launch.repetition_penalty != 1)
    for (int i = thread(); i < launch.prompt_length; i += THREADS) note_seen(launch.corpus[launch.prompt_start + i], i);
}

// The vote for one logit. With top-k or top-p, the noise is left to filter.cuh.
INLINE u64 consider(const Product& product, int which, float logit) {
  const int id = product.pair * 2 + which;
  if (VOCAB % 2 && id == VOCAB) return 0;
  float score = fmaxf(logit, minus_infinity());  // so that a NaN can't pass for a vote that ends the job
  if (launch.repetition_penalty != 1 && first_seen[product.tile][quad() * 2 + which] <= pass.position + product.token)
    score = score > 0 ? score / launch.repetition_penalty : score * launch.repetition_penalty;
  if (launch.temperature) score /= launch.temperature;
  if (launch.scores) launch.scores[product.token * VOCAB + id] = score;
  return vote_for(id, launch.temperature && !filtering() ? score + gumbel_noise(product.token, id) : score);
}

template <int FROM, int BELOW> INLINE u64 best_of_lanes(u64 vote) {
#pragma unroll
  for (int apart = FROM; apart < BELOW; apart *= 2) vote = max(vote, __shfl_xor_sync(ALL_LANES, vote, apart));
  return vote;
}

__shared__ u64 winners[MAX_WIDTH];

// Leaves the same `winners` in every block that did not time out.
INLINE void elect(Mailbox* mail, u64 best, bool cancelled) {
  if (filtering()) fence_device();  // the scores go before the votes
  sync_compute();                   // and so does any wait that gave up
  best = best_of_lanes<4, 32>(best);
  if (quad() == 0 && finished_token() < pass.width)
    publish(mail[finished_token()].votes + blockIdx.x, overdue() ? TIMED_OUT : cancelled ? CANCELLED : best);

  constexpr int COUNTERS = THREADS / MAX_WIDTH;
  const int token = thread() / COUNTERS, first = thread() % COUNTERS;
  u64 votes[divide_up(BLOCKS, COUNTERS)];
  receive(
      votes, [&](int i) { return token < pass.width && first + i * COUNTERS < BLOCKS; },
      [&](int i) { return mail[token].votes + first + i * COUNTERS; });
  u64 winner = 0;
#pragma unroll
  for (const u64 vote : votes) winner = max(winner, vote);
  winner = best_of_lanes<1, COUNTERS>(winner);
  if (first == 0) winners[token] = winner;
  sync_compute();
}

// The highest of the winners: CANCELLED or above when the pass has no tokens.
INLINE u64 outcome() { return best_of_lanes<1, 32>(lane() < pass.width ? winners[lane()] : 0); }
