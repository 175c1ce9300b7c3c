"""Every limit and interval of the telemetry. Plain numbers that are times are seconds."""

from datetime import timedelta

# Recording.
WRITE_INTERVAL = 0.5  # records are stored in batches this far apart
UNWRITTEN_RECORDS = 100_000  # that wait while the database fails; past this the oldest are dropped
LEFT_WAIT = 60.0  # for the figures of a request whose client has left
REDIS_TIMEOUT = 2.0

# The live view.
LIVE_INTERVAL = 1.0
PULSE_SECONDS = 120  # of tokens a second that are kept
NOW_SECONDS = 3  # "now" is the mean of this many
LIVE_ROWS = 8
LATE_HEARTBEAT = 3.0

# Reading.
BLOCK_RECORDS = 4096
PAGE_ROWS = 50
EXPORT_ROWS = 1000  # held in memory at a time
CHART_BUCKETS = 72  # the most stretches of time in a chart
LISTED_CHOICES = 200  # in a filter: the busiest
LISTED_GROUPS = 12
LISTED_BENCHMARKS = 100
PEERS = 200  # the earlier requests that one is compared with
PEER_AGE = timedelta(days=7)
FEWEST_PEERS = 3

# What counts as having got slower.
COMPARED_REQUESTS = 10  # the fewest on either side
SAMPLED_REQUESTS = 2000  # the latest of each kind are all looked at, and as many of the others
SLOWER = 1.2  # times
CONTRIBUTES = 1.08  # times, for one of its causes
NOTABLE_MS = {"first_token_ms": 3, "queue_ms": 25, "paused_ms": 100}  # the least rise that counts
LISTED_SLOWDOWNS = 5

UPKEEP_INTERVAL = 60.0

BENCHMARK_REPEATS = 3
BENCHMARK_TOKENS = 64
BENCHMARK_RENEW_INTERVAL = 1.0
BENCHMARK_LEASE = timedelta(seconds=30)  # one that is silent for this long is taken for lost
