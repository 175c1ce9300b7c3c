// One pass through the model, from the embedding to each block's votes.
#pragma once
#include "merge.cuh"
#include "project.cuh"
#include "sample.cuh"
#include "sweep.cuh"

using Qkv = Matrix<(HEADS + 2 * KV_HEADS) * HEAD_WORDS, HIDDEN, QKV_WAIT, true, QKV_BIAS>;
using Output = Matrix<HIDDEN / 2, HEADS * HEAD_DIM, OUTPUT_WAIT, false, OUTPUT_BIAS>;
using GateUp = Matrix<INTERMEDIATE, HIDDEN, GATE_UP_WAIT, true, MLP_BIAS, 2>;
using Down = Matrix<HIDDEN / 2, INTERMEDIATE, DOWN_WAIT, false, MLP_BIAS>;

// The residual stream stays in float32, with the thread that finishes its rows of Output and Down.
__shared__ float2 residuals[Output::TILES][MAX_WIDTH * 8];

INLINE const u32* embedded(int token) { return launch.embedding + size_t(pass.tokens[token]) * (HIDDEN / 2); }

INLINE void start_residuals() {
  for (int index = 0; index < Output::TILES; ++index) {
    const Tile tile = Output::tile(index);
    if (finished_token() < pass.width && quad() < tile.pairs)
      residuals[index][thread()] = unpack(__ldg(embedded(finished_token()) + tile.first + quad()));
  }
}

INLINE u32 add_to_residual(const Product& product) {
  float2& residual = residuals[product.tile][thread()];
  residual = {residual.x + product.first, residual.y + product.second};
  return pack(residual.x, residual.y);
}

// Two neighbouring quads make one word. GateUp's grain of two pairs keeps them in one tile.
INLINE void activate(Mailbox* mail, const Product& product) {
  const float mine = __fdividef(product.first, 1 + __expf(-product.first)) * product.second;
  const float next = __shfl_xor_sync(0x11u << (lane() & ~4), mine, 4);
  if (product.pair % 2 == 0) publish(mail[product.token].activated + product.pair / 2, pack(mine, next));
}

// Leaves `set` at the last layer's mailboxes, and returns this thread's best vote for its token.
template <int GROUPS> INLINE u64 run_model(RingReader& ring, int& set) {
  Projector<GROUPS> projector(ring);
  const AttentionJobs jobs;
#pragma unroll 1
  for (int layer = 0; layer < LAYERS; ++layer) {
    const Mailbox* earlier = mailboxes[set];
    set = next_set(set);
    Mailbox* mail = mailboxes[set];
    if (thread() == 0) mail_usage[set] = {layer, pass.position, pass.width};
    const float2* biases = launch.biases + layer * (Qkv::PAIRS + Output::PAIRS + GateUp::PAIRS + Down::PAIRS);

    projector.template project<Qkv>(
        [&](int token) { return layer ? earlier[token].after_mlp : embedded(token); }, biases,
        [&](const Product& p) { publish(&mail[p.token].qkv[0][0] + p.pair, pack(p.first, p.second)); });
    attend(mail, layer, jobs);
    merge(mail);
    projector.template project<Output>(
        [&](int token) { return mail[token].attended; }, biases += Qkv::PAIRS,
        [&](const Product& p) { publish(mail[p.token].after_attention + p.pair, add_to_residual(p)); });
    projector.template project<GateUp>(
        [&](int token) { return mail[token].after_attention; }, biases += Output::PAIRS,
        [&](const Product& p) { activate(mail, p); });
    meet_sweeper(false);
    projector.template project<Down>(
        [&](int token) { return mail[token].activated; }, biases += GateUp::PAIRS,
        [&](const Product& p) { publish(mail[p.token].after_mlp + p.pair, add_to_residual(p)); });
  }
  u64 best = 0;
  projector.template project<Head>(
      [&](int token) { return mailboxes[set][token].after_mlp; }, nullptr,
      [&](const Product& p) { best = max(best, max(consider(p, 0, p.first), consider(p, 1, p.second))); });
  ring.skip_padding();
  return best;
}
