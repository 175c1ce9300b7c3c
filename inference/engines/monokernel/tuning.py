"""Settings that change the kernel's speed and never its result, found on an H100 and an H200."""

from inference.engines.monokernel.launch import Launch
from inference.engines.monokernel.plan import Plan
from inference.engines.monokernel.status import KernelError

# What a pass over 1 to 16 tokens costs, in thousandths. The ninth token starts a second eight.
PASS_COSTS = (1000, 1025, *range(1060, 1121, 12), *range(1170, 1234, 9))

COPY_BYTES = (
    14 << 10
)  # two in flight nearly fill the memory's bandwidth, and leave its queues short
FEWEST_COPIES = 8  # that fill the ring
LINE_BYTES = 128
# What project.cuh waits for at once. It must fit beside one more copy, or neither side moves.
LONGEST_READ = 24 << 10
# A block that is running dry may have as much in flight as its share of memory reads in this time.
CATCH_UP_SECONDS = 1.6e-6
PREFETCH_BYTES = 128 << 10  # how far a block's stream may run past a full ring, into L2
PREFETCH_PACE = 0.8  # of the read ceiling. Faster, and the waits that it should hide grow longer
CACHE_PREFETCH_BYTES = 4 << 20  # of the next layer's keys and values


def tuned_launch(
    plan: Plan, ring_bytes: int, shortest_stream: int, read_ceiling: float, clock_rate: float
) -> Launch:
    """A launch with only these settings filled in."""
    size = min(ring_bytes // max(round(ring_bytes / COPY_BYTES), FEWEST_COPIES), shortest_stream)
    size -= size % LINE_BYTES
    if size <= 0 or ring_bytes - ring_bytes % size - size < LONGEST_READ:
        raise KernelError("this model leaves too little shared memory for the weights' ring")
    block_rate = read_ceiling / plan.blocks
    return Launch(
        ring_bytes=ring_bytes - ring_bytes % size,
        copy_bytes=size,
        most_in_flight=size * min(max(round(block_rate * CATCH_UP_SECONDS / size), 3), 8),
        prefetch_bytes=PREFETCH_BYTES,
        prefetch_cycles=round(clock_rate * size / (block_rate * PREFETCH_PACE)),
        prefetch_positions=CACHE_PREFETCH_BYTES // (4 * plan.sizes.kv_width),
    )
