// What the host passes in. launch.py mirrors this struct, and plan.py writes sizes.cuh.
#pragma once
#include "ptx.cuh"
#include "sizes.cuh"

struct Launch {
  // The model.
  const u64* tensors;        // [LAYERS + 1][TENSORS] addresses: see stream.cuh
  const u32* embedding;      // [VOCAB][HIDDEN / 2]
  const float2* biases;      // [LAYERS][the pairs of rows of qkv, output, gate_up and down]
  const float* head_gains;   // [LAYERS][query, key][HEAD_DIM]
  const float2* turns;       // [position][HEAD_DIM / 2]: cos and sin
  const u32* table;          // null, or the draft table: [table_slots][a hash, and FOLLOWERS]

  // The job.
  char* cache;  // [LAYERS][keys, values][KV_HEADS][capacity][HEAD_DIM]
  int* corpus;  // what drafts are copied from, ending in the prompt and room for the reply
  const int* stop_tokens;
  const u32* first_tokens;  // null, or a bit for each token that the reply may start with
  const int* script;  // null, or a recorded reply that replaces each token after it is sampled
  float* scores;      // null, or [MAX_WIDTH][SCORES_STRIDE] for the logits after penalty and temperature
  u64* choices;       // null, or [position][LAYERS] for each token's experts, a byte each

  // Host memory.
  volatile int* reply;
  volatile u64* reports;  // one for each pass: see report()
  const volatile int* cancel;
  volatile int* timed_out;

  u64 noise_key;
  u64 timeout;  // nanoseconds that one pass may take
  int capacity;
  int cached;
  int prompt_start;  // in the corpus
  int prompt_length;
  int final_length;
  int stop_count;
  int max_drafted;
  int branch_until;  // a draft may branch while prompt and reply are shorter than this
  int table_slots;
  int top_k;  // 0 keeps every token
  int reply_start;  // the first position that the presence and frequency penalties count
  float top_p;
  float min_p;
  float coldness;  // one over the temperature, or 0 for greedy
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  int pass_costs[WIDEST_PASS];  // of a pass over 1, 2, ... tokens, in any one unit

  // Settings that change only the speed. tuning.py explains them.
  int ring_bytes;
  int landing_cycles;
  int least_in_flight;
  int most_in_flight;
  int least_if_wide;
  int most_if_wide;
  int more_for_rows;
  int prefetch_bytes;
  int prefetch_cycles;  // for each 1,024 bytes
  int prefetch_positions;
};
static_assert(sizeof(Launch) == LAUNCH_BYTES, "launch.py and launch.cuh disagree");

__constant__ Launch launch;
