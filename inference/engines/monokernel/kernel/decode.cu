// The monokernel: one launch writes a whole reply. docs/monokernel.md has the overview.
#include "draft.cuh"
#include "filter.cuh"
#include "finish.cuh"
#include "layers.cuh"
#include "stream.cuh"

// The host fills `reply` and `reports` with all ones and polls them, so these stores need no fence.
INLINE void report(int index, int width, int tokens) {
  if (blockIdx.x == 0 && thread() == 0)
    launch.reports[index] =
        nanoseconds() >> 5 << 36 | u64(pass.foreseen) << 25 | pass.experts << 10 | width << 5 | tokens;
}

// A pass reads what is left of the prompt, or else the newest token and a draft.
INLINE void begin_pass() {
  const int unread = pass.length - pass.position, known = min(unread, MAX_WIDTH);
  const bool drafting = unread == 1 && launch.max_drafted;
  const int drafted = drafting ? propose(min(launch.max_drafted, launch.final_length - pass.length - 1)) : 0;
  if (thread() < known + drafted) {
    const int token = thread();
    pass.tokens[token] =
        token < known ? launch.corpus[launch.prompt_start + pass.position + token] : drafter.guesses[token - known];
    note_in_pass(pass.tokens[token]);
  }
  if (thread() == 0) pass.known = known, pass.width = known + drafted, pass.experts = pass.foreseen = 0;
  if (thread() == 0) pass.deadline = nanoseconds() + launch.timeout;
  meet_finishers(false);
  load_turns();
  mark(DRAFT);
}

INLINE bool is_stop(int id) {
  bool stop = false;
  for (int i = 0; i < launch.stop_count; ++i) stop |= __ldg(launch.stop_tokens + i) == id;
  return stop;
}

// One warp keeps the sampled tokens up to the first that the draft got wrong. Returns their number.
INLINE int accept() {
  const int length = pass.length, written = length - launch.prompt_length, token = pass.known - 1 + lane();
  int id = -1;
  if (token < pass.width) id = launch.script ? launch.script[written + lane()] : voted_token(winners[token]);
  const bool stop = is_stop(id), goes_on = token + 1 < pass.width && pass.tokens[token + 1] == id && !stop;
  const int count = __ffs(~__ballot_sync(ALL_LANES, goes_on));
  if (lane() < count) {
    launch.corpus[launch.prompt_start + length + lane()] = id;  // every block writes it, and reads its own
    if (blockIdx.x == 0) launch.reply[written + lane()] = id;
  }
  note_pass(pass.position, pass.known - 1 + count);
  __syncwarp();
  if (lane() == count - 1) {
    learn(count, id);
    pass.length = length + count, pass.position = length + count - 1;
    pass.last = stop || length + count == launch.final_length;
  }
  return count;
}

// The same after a pass that did not reach the end of the prompt.
INLINE int read_on() {
  note_pass(pass.position, pass.known);
  __syncwarp();
  if (lane() == 0) pass.position += pass.known;
  return 0;
}

INLINE void write_reply() {
  if (thread() == 0)
    pass.length = launch.prompt_length, pass.position = launch.cached, pass.last = false, cancel_seen = false;
  if (thread() < MAIL_SETS) mail_usage[thread()] = {};
  start_drafter();
  note_prompt();
  start_profile();
  sync_compute();
  RingReader ring;
  int set = MAIL_SETS - 1;
  for (int index = 0; !uniform(pass.last); ++index) {
    begin_pass();
    const bool samples = pass.position + pass.known == pass.length;
    if (const int width = uniform(pass.width); width == 1)
      run_model<1>(ring, set);
    else if (width <= 8)
      run_model<8>(ring, set);
    else
      run_model<16>(ring, set);
    count_votes(mailboxes[set]);
    if (samples && filtering() && outcome() < CANCELLED) sample_filtered(mailboxes[set]);
    if (const u64 ending = outcome(); uniform(ending >= CANCELLED)) {
      if (ending > CANCELLED && thread() == 0) *launch.timed_out = 1;
      break;
    }
    sync_compute();
    if (warp() == 0) report(index, pass.width, samples ? accept() : read_on());
    sync_compute();
    mark(SAMPLE);
  }
  save_profile();
}

// The last four warps hand most of their registers to the first eight.
extern "C" __global__ void __launch_bounds__(THREADS + 128, 1) decode() {
  open_ring();
  start_routes();
  __syncthreads();
  const int first_thread = uniform(thread());
  if (first_thread >= THREADS) {
    shrink_registers<56>();
    if (first_thread < THREADS + FINISHERS)
      finish_passes();
    else if (first_thread == THREADS + FINISHERS)
      Planner().plan_passes();
    else
      fill_ring();
  } else {
    grow_registers<224>();
    write_reply();
    sync_threads(SUMS_FREE, THREADS + FINISHERS);  // the finishers' last arrival
    meet_finishers(true);
    close_ring();
  }
}
