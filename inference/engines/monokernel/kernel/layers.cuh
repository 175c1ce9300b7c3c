// One pass through the model, as the compute warps see it. finish.cuh has the other half of each line.
#pragma once
#include "merge.cuh"
#include "project.cuh"

// Leaves `set` at the last layer's mailboxes.
template <int WIDEST> INLINE void run_model(RingReader& ring, int& set) {
  const auto projector = [&] { return Projector<WIDEST>(ring); };
  Attention<WIDEST> attention;
#pragma unroll 1
  for (int layer = 0; layer < LAYERS; ++layer) {
    const Mailbox* earlier = mailboxes[set];
    set = next_set(set);
    Mailbox* mail = mailboxes[set];
    StoredChunk chunk = attention.first_chunk(layer);
    const auto residual = [&](int token) { return layer ? earlier[token].after_mlp : mail[token].embedded; };
    projector().template project<Qkv>(residual);
    if constexpr (EXPERTS) {
      if (Guess::tiles()) projector().template project<Guess>(residual);
      if (uniform(warp()) == 0) announce(GUESSES_DUE);
    }
    attention.attend(mail, layer, chunk);
    merge<WIDEST>(mail);
    projector().template project<Output>([&](int token) { return mail[token].attended; });
    if constexpr (EXPERTS) {
      projector().route_and_open_experts(mail);
      projector().mix_experts(mail);
    } else {
      projector().template project<GateUp>([&](int token) { return mail[token].after_attention; });
      projector().template project<Down>([&](int token) { return mail[token].activated[0]; });
    }
  }
  projector().template project<Head>([&](int token) { return mailboxes[set][token].after_mlp; });
}
