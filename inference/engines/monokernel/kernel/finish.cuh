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

  INLINE u32* word_of(u32* input, u32 place, int token) const {
    return input_word(input, place, token, GROUPS > 1 || width > 1);
  }

  // This thread's pair of rows, for its token among one eight.
  template <class M> INLINE float2 total_of(int group) const {
    float firsts[WARPS], seconds[WARPS];
#pragma unroll
    for (int from = 0; from < WARPS; ++from) {
      const float2 part = reinterpret_cast<const float2*>(&tile_sums.sums[group][from][me & 31])[me >> 5];
      const bool used = M::SHARERS > 1 || from < CHOSEN;
      firsts[from] = used ? part.x : 0, seconds[from] = used ? part.y : 0;
    }
    return {add_up(firsts), add_up(seconds)};
  }

  INLINE float norm_scale(int token) const {
    return rsqrtf(fmaf(add_up(tile_sums.squares[token]), 1.f / HIDDEN, NORM_EPS));
  }

  // The tiles from `first` up to `end`. use(product) runs in every thread, so that it may shuffle.
  template <class M, class Use> INLINE void finish(const float2* biases, Use use, int first = 0, int end = M::tiles()) {
    float scales[GROUPS];
#pragma unroll 1
    for (int index = first; index < end; ++index) {
      const Tile tile = M::tile(index);
      const int pair = tile.first + min(pair_of_tile, tile.pairs - 1);
      const float2 bias = M::BIASED ? __ldg(biases + pair) : float2{};
      float2 totals[GROUPS];
      sync_threads(SUMS_READY, THREADS + FINISHERS);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        totals[group] = total_of<M>(group);
        if (index == first) scales[group] = M::NORMED ? norm_scale(group * 8 + first_token) : 1;
      }
      arrive(SUMS_FREE, THREADS + FINISHERS);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const int token = group * 8 + first_token;
        const float scale = M::NORMED ? scales[group] : 1;
        use(Product{token < width && pair_of_tile < tile.pairs, index, tile.entry, pair, group, token,
                    fmaf(totals[group].x, scale, bias.x), fmaf(totals[group].y, scale, bias.y)});
      }
    }
  }

  // A mixture's guesses come first, and its other experts once the routes are made.
  INLINE void finish_gate_up(const float2* biases, Mailbox* mail) {
    const auto use = [&](const Product& p) { activate(p, mail[p.token]); };
    if constexpr (EXPERTS) {
      int first = 0, end = tiles_of(CHOSEN);
#pragma unroll 1
      for (bool guessed = true;; guessed = false) {
        finish<GateUp>(biases, use, first, end);
        if (!guessed) break;
        await_routes();
        first = end, end = uniform(GateUp::tiles());
      }
    } else {
      finish<GateUp>(biases, use);
    }
  }

  INLINE void start_residuals(Mailbox* mail) {
    for (int index = 0; index < Output::tiles(); ++index)
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const Tile tile = Output::tile(index);
        const int pair = tile.first + min(pair_of_tile, tile.pairs - 1),
                  token = min(group * 8 + first_token, width - 1);
        const float2 x = unpack(__ldg(launch.embedding + size_t(pass.tokens[token]) * (HIDDEN / 2) + pair));
        const float2 scaled = residuals[index][group][me] = {x.x * EMBEDDING_SCALE, x.y * EMBEDDING_SCALE};
        if (pair_of_tile < tile.pairs && group * 8 + first_token < width)
          publish(word_of(mail[token].embedded, Qkv::place(pair), token), pack(scaled.x, scaled.y));
      }
  }

  INLINE void add_to_residual(const Product& product, u32* input, u32 place) {
    float2& residual = residuals[product.tile][product.group][me];
    residual = {fmaf(product.first, RESIDUAL_SCALE, residual.x), fmaf(product.second, RESIDUAL_SCALE, residual.y)};
    if (product.real) publish(word_of(input, place, product.token), pack(residual.x, residual.y));
  }

  static INLINE void publish_logits(const Product& product, u32* logits) {
    if (product.real)
      publish(logits + 2 * product.pair, uint2{__float_as_uint(product.first), __float_as_uint(product.second)});
  }

  // Two neighbouring quads make one word.
  INLINE void activate(const Product& product, Mailbox& mail) const {
    const int slot = EXPERTS ? activated_slot(product.token, product.entry) : 0;
    float mine = __fdividef(product.first, 1 + __expf(-product.first)) * product.second;
    mine *= Down::boost(product.pair >> 1);
    const float next = __shfl_xor_sync(ALL_LANES, mine, 4);
    if (product.real && slot >= 0 && !(product.pair & 1))
      publish(word_of(mail.activated[slot], Down::place(product.pair >> 1), product.token), pack(mine, next));
  }

  INLINE void vote(Mailbox* mail) {
    u64 best[GROUPS] = {};
    finish<Head>(nullptr, [&](const Product& p) { best[p.group] = max(best[p.group], consider(p, pair_of_tile)); });
    if (filtering() || pass.span < width) fence_device();  // the scores and the new keys go before the votes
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
    start_residuals(mailboxes[next_set(set)]);
#pragma unroll 1
    for (int layer = 0; layer < LAYERS; ++layer) {
      set = next_set(set);
      Mailbox* mail = mailboxes[set];
      const float2* biases = launch.biases + layer * (Qkv::PAIRS + Output::PAIRS + GateUp::PAIRS + Down::PAIRS);
      finish<Qkv>(biases, [&](const Product& p) {
        if (p.real) publish(mail[p.token].qkv[0] + place_in_head(p.pair), pack(p.first, p.second));
      });
      if constexpr (EXPERTS)
        finish<Guess>(nullptr, [&](const Product& p) { publish_logits(p, mail[p.token].guessed_logits); });
      sweep(set, layer, me);
      finish<Output>(biases += Qkv::PAIRS, [&](const Product& p) {
        add_to_residual(p, mail[p.token].after_attention, GateUp::place(p.pair));
      });
      if constexpr (EXPERTS)
        finish<Router>(nullptr, [&](const Product& p) { publish_logits(p, mail[p.token].logits); });
      finish_gate_up(biases += Output::PAIRS, mail);
      prefetch_cache((layer + 1) % LAYERS, me);
      finish<Down>(biases += GateUp::PAIRS, [&](const Product& p) {
        add_to_residual(p, mail[p.token].after_mlp, layer + 1 < LAYERS ? Qkv::place(p.pair) : Head::place(p.pair));
      });
      if (EXPERTS && launch.choices && blockIdx.x == 0 && me < width) record_choice(layer, me);
    }
    vote(mailboxes[set]);
  }
};

INLINE void finish_passes() {
  arrive(SUMS_FREE, THREADS + FINISHERS);
  for (int set = MAIL_SETS - 1; !meet_finishers(false);)
    if (const int width = uniform(pass.width); width <= 8)
      Finisher<1>().finish_pass(set);
    else if (width <= 16 || MAX_WIDTH == 16)
      Finisher<2>().finish_pass(set);
    else
      Finisher<MAX_WIDTH / 8>().finish_pass(set);
}
