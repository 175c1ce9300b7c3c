"""Where the monokernel's time goes, from a build of it that counts cycles at each stage."""

from copy import copy
from dataclasses import replace

from inference.bench.workloads import Row, Subject, plain_job, repeat
from inference.engines.monokernel.engine import MonokernelEngine
from inference.engines.monokernel.plan import STAGES
from inference.engines.monokernel.program import Program


def profile(subject: Subject, engine: MonokernelEngine, context: int) -> Row:
    """Microseconds a pass in the first block, which has a share of every stage but the merge."""
    counting = copy(engine)
    counting.program = Program(replace(engine.plan, profile=True))
    stats = repeat(subject, counting, plain_job(subject, context))
    cycles = counting.program.stage_cycles()[0]
    microseconds = cycles / cycles.sum() * 1e6 / (stats.tokens_per_second or 0)
    stages = dict(zip(STAGES, microseconds.tolist(), strict=True))
    return subject.row("no drafts, profiled", stats, stage_microseconds=stages)
