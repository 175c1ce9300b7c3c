// Two warps add up each tile's sums, and send the results on, while the compute warps start the next.
// A quad takes one pair of rows. The first warp takes the even tokens, and the second the odd ones.
#pragma once
#include "sample.cuh"
#include "sweep.cuh"

// The residual stream stays in float32, with the thread that finishes its rows of Output and Down.
__shared__ float2 residuals[Output::TILES][MAX_WIDTH / 8][FINISHERS];

template <int GROUPS> class Finisher {
  const int me = kept(thread() % FINISHERS), pair_of_tile = me >> 2 & 7, first_token = (me & 3) * 2 + (me >> 5);
  const int width = uniform(pass.width);

  // use(product) runs in every thread, so that it may shuffle.
  template <class M, class Use> INLINE void finish(const float2* biases, Use use) {
    float scales[GROUPS];
#pragma unroll 1
    for (int index = 0; index < M::tiles(); ++index) {
      const Tile tile = M::tile(index);
      const int pair = tile.first + min(pair_of_tile, tile.pairs - 1);
      const float2 bias = M::BIASED ? __ldg(biases + pair) : float2{};
      float2 totals[GROUPS];
      sync_threads(SUMS_READY, THREADS + FINISHERS);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        float firsts[WARPS], seconds[WARPS];
#pragma unroll
        for (int from = 0; from < WARPS; ++from) {
          const float2 part = reinterpret_cast<const float2*>(&tile_sums.sums[group][from][me & 31])[me >> 5];
          firsts[from] = part.x, seconds[from] = part.y;
        }
        totals[group] = {add_up(firsts), add_up(seconds)};
        if (index == 0)
          scales[group] =
              M::NORMED ? rsqrtf(fmaf(add_up(tile_sums.squares[group * 8 + first_token]), 1.f / HIDDEN, NORM_EPS)) : 1;
      }
      arrive(SUMS_FREE, THREADS + FINISHERS);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const int token = group * 8 + first_token;
        const float scale = M::NORMED ? scales[group] : 1;
        use(Product{token < width && pair_of_tile < tile.pairs, index, pair, group, token,
                    fmaf(totals[group].x, scale, bias.x), fmaf(totals[group].y, scale, bias.y)});
      }
    }
  }

  INLINE void start_residuals() {
    for (int index = 0; index < Output::tiles(); ++index)
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const int pair = min(Output::tile(index).first + pair_of_tile, Output::PAIRS - 1);
        residuals[index][group][me] = unpack(__ldg(embedded(min(group * 8 + first_token, width - 1)) + pair));
      }
  }

  INLINE void add_to_residual(const Product& product, u32* row) {
    float2& residual = residuals[product.tile][product.group][me];
    residual = {residual.x + product.first, residual.y + product.second};
    if (product.real) publish(row + product.pair, pack(residual.x, residual.y));
  }

  // Two neighbouring quads make one word. GateUp's grain of two pairs keeps them in one tile.
  static INLINE void activate(const Product& product, u32* row) {
    const float mine = __fdividef(product.first, 1 + __expf(-product.first)) * product.second;
    const float next = __shfl_xor_sync(ALL_LANES, mine, 4);
    if (product.real && !(product.pair & 1)) publish(row + (product.pair >> 1), pack(mine, next));
  }

  INLINE void vote(Mailbox* mail) {
    u64 best[GROUPS] = {};
    finish<Head>(nullptr, [&](const Product& p) { best[p.group] = max(best[p.group], consider(p, pair_of_tile)); });
    if (filtering()) fence_device();  // the scores go before the votes
    // The last SUMS_READY came after every wait of this block that may have given up.
    const u64 ending = overdue() ? TIMED_OUT : cancel_seen ? CANCELLED : 0;
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      const u64 vote = max(ending, best_of_lanes<4, 32>(best[group]));
      if (pair_of_tile == 0 && group * 8 + first_token < width)
        publish(mail[group * 8 + first_token].votes + blockIdx.x, vote);
    }
  }

 public:
  INLINE void finish_pass(int& set) {
    start_residuals();
#pragma unroll 1
    for (int layer = 0; layer < LAYERS; ++layer) {
      set = next_set(set);
      Mailbox* mail = mailboxes[set];
      const float2* biases = launch.biases + layer * (Qkv::PAIRS + Output::PAIRS + GateUp::PAIRS + Down::PAIRS);
      if (me == 0) mail_usage[set] = {layer, pass.position, width};
      finish<Qkv>(biases, [&](const Product& p) {
        if (p.real) publish(mail[p.token].qkv[0] + p.pair, pack(p.first, p.second));
      });
      finish<Output>(biases += Qkv::PAIRS,
                     [&](const Product& p) { add_to_residual(p, mail[p.token].after_attention); });
      finish<GateUp>(biases += Output::PAIRS, [&](const Product& p) { activate(p, mail[p.token].activated); });
      meet_sweeper(false);
      finish<Down>(biases += GateUp::PAIRS, [&](const Product& p) { add_to_residual(p, mail[p.token].after_mlp); });
    }
    vote(mailboxes[set]);
  }
};

INLINE void finish_passes() {
  arrive(SUMS_FREE, THREADS + FINISHERS);
  for (int set = MAIL_SETS - 1; !meet_finishers(false);)
    if (uniform(pass.width) <= 8)
      Finisher<1>().finish_pass(set);
    else
      Finisher<2>().finish_pass(set);
  meet_sweeper(true);
}
