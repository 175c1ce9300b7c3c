"""The engine that hands a whole job to the kernel, and reads its tokens while it runs."""

import time
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from inference.engines.cache import KVCache
from inference.engines.drafter import corpus_before_prompt
from inference.engines.model import Model
from inference.engines.monokernel.launch import MAX_WIDTH, Launch
from inference.engines.monokernel.outbox import Outbox
from inference.engines.monokernel.packing import pack
from inference.engines.monokernel.plan import Plan
from inference.engines.monokernel.program import Program
from inference.engines.protocol import Job, Pass
from inference.engines.sampling import COLDEST, noise_key
from inference.engines.torch_engine import prefill
from inference.errors import InferenceError

TIMEOUT_SECONDS = 5.0  # for one pass: thousands of times what it takes, since a card may be shared
LONGEST_TAIL = 8 * MAX_WIDTH  # more of the prompt than this is quicker to read with torch
PASS_COSTS = (*range(1000, 1080, 10), *range(1150, 1230, 10))


class MonokernelEngine:
    name = "monokernel"

    def __init__(self, model: Model, plan: Plan, read_ceiling: float) -> None:
        self.model = model
        self.plan = plan
        self.timeout_seconds = TIMEOUT_SECONDS
        self.pass_costs: Sequence[int] = PASS_COSTS
        self.keep_scores = False
        self._read_ceiling = read_ceiling
        self._device = model.weights.device
        with torch.cuda.device(self._device):
            self.program = Program(plan)
            self._packed = pack(model.weights, plan.blocks)
            self._outbox = Outbox(model.context)
            # The last pass's logits, after penalty and temperature, if it filtered or `keep_scores`.
            vocab = model.sizes.vocab
            padded = torch.full((MAX_WIDTH, vocab + -vocab % 4), -torch.inf, device=self._device)
            self.scores = padded[:, :vocab]
            torch.cuda.empty_cache()

    def generate(
        self, job: Job, cache: KVCache, script: Sequence[int] = ()
    ) -> Generator[Pass, None, None]:
        """With a script, the kernel does all its usual work, and then writes the script's tokens."""
        job.check(self.model.sizes.vocab, cache.capacity)
        self._check(job, cache, script)
        cache.truncate(cache.reusable(job.prompt))
        if len(job.prompt) - len(cache.tokens) > LONGEST_TAIL:
            yield from prefill(self.model, job.prompt[len(cache.tokens) : -1], cache)
        began = time.perf_counter()
        finished = torch.cuda.Event()
        with torch.cuda.device(self._device):
            launch, inputs = self._prepare(job, cache, script)
            self.program.start(launch)
            finished.record()
        try:
            yield from self._follow(job, cache, finished, began)
        finally:
            self._outbox.cancel()
            finished.synchronize()
            del inputs
        if self._outbox.timed_out:
            raise InferenceError(
                "engine_timeout",
                f"The GPU took more than {self.timeout_seconds:g} s over one token, so the request "
                "was stopped. Try again, and check whether another program is using the card.",
            )

    def _check(self, job: Job, cache: KVCache, script: Sequence[int]) -> None:
        if cache.capacity > self.model.context:
            raise ValueError(f"The cache holds more than {self.model.context} positions.")
        vocab = self.model.sizes.vocab
        if script and (len(script) < job.max_tokens or not 0 <= min(script) <= max(script) < vocab):
            raise ValueError(f"A script needs {job.max_tokens} token ids, each below {vocab}.")

    def _follow(
        self, job: Job, cache: KVCache, finished: torch.cuda.Event, began: float
    ) -> Iterator[Pass]:
        history = list(job.prompt)
        earlier = None
        for report in self._outbox.read(finished.query):
            start = len(cache.tokens)
            history += report.tokens
            end = len(history) - 1 if report.tokens else start + report.width
            cache.tokens += history[start:end]
            seconds = report.seconds_since(earlier) if earlier else time.perf_counter() - began
            yield Pass(report.tokens, report.width, start + report.width, seconds)
            earlier = report

    def _prepare(self, job: Job, cache: KVCache, script: Sequence[int]) -> tuple[Launch, Tensor]:
        """The launch, and the tensor of token ids that it points into."""
        sizes, sampling = self.model.sizes, job.sampling
        before = corpus_before_prompt(job, cache.capacity)
        final_length = job.final_length(cache.capacity)
        known = np.array([*job.stop_tokens, *script, *before, *job.prompt], dtype=np.int32)
        inputs = torch.from_numpy(np.pad(known, (0, final_length - len(job.prompt))))
        inputs = inputs.to(self._device)
        top_k = sampling.top_k if sampling.top_k < sizes.vocab else 0
        coldness = 1 / sampling.temperature if sampling.temperature >= COLDEST else 0
        filters = coldness and (top_k or sampling.top_p < 1)

        launch = self._model_launch()
        self._outbox.prepare(launch)
        launch.cache, launch.capacity = cache.entries.data_ptr(), cache.capacity
        launch.cached = len(cache.tokens)
        launch.stop_tokens, launch.stop_count = inputs.data_ptr(), len(job.stop_tokens)
        launch.script = inputs[len(job.stop_tokens) :].data_ptr() if script else None
        launch.corpus = inputs[len(job.stop_tokens) + len(script) :].data_ptr()
        launch.prompt_start, launch.prompt_length = len(before), len(job.prompt)
        launch.final_length = final_length
        launch.max_drafted = len(self.pass_costs) - 1 if job.drafts else 0
        launch.pass_costs[: len(self.pass_costs)] = self.pass_costs
        launch.scores = self.scores.data_ptr() if filters or self.keep_scores else None
        launch.noise_key, launch.coldness = noise_key(sampling.seed), coldness
        launch.top_k, launch.top_p = top_k, sampling.top_p
        launch.repetition_penalty = sampling.repetition_penalty
        return launch, inputs

    def _model_launch(self) -> Launch:
        """The fields that no job changes."""
        tuning, packed = self.plan.tuning, self._packed
        cycles = (
            self.program.cycles_per_second
            * tuning.copy_bytes
            * self.plan.blocks
            / self._read_ceiling
        )
        return Launch(
            stream=packed.stream.data_ptr(),
            stream_starts=packed.stream_starts.data_ptr(),
            embedding=self.model.weights.embedding.data_ptr(),
            biases=packed.biases.data_ptr(),
            head_gains=packed.head_gains.data_ptr(),
            turns=self.model.turns.data_ptr(),
            timeout=round(self.timeout_seconds * 1e9),
            ring_bytes=self.program.ring_bytes,
            copy_bytes=tuning.copy_bytes,
            memory_lanes=(1 << tuning.flight) - 1,
            hungry_lanes=(1 << tuning.flight + tuning.extra) - 1,
            cached_lanes=(1 << tuning.hits) - 1 << 16,
            hungry_below=tuning.hungry,
            burst=tuning.burst,
            nap=tuning.nap,
            prefetch_bytes=tuning.prefetch_bytes,
            pace=round(cycles / tuning.pace),
            prefetch_pace=round(cycles / tuning.prefetch_pace),
            prefetch_positions=tuning.cache_prefetch_bytes // (4 * self.model.sizes.kv_width),
            scout_above=tuning.scout_above,
            experiment=tuning.experiment,
        )
