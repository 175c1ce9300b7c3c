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
SUMMARY_INTERVAL = 3.0  # at the least
SUMMARY_REST = 50  # times as long as it took to make
LATE_HEARTBEAT = 3.0

# Reading.
BLOCK_RECORDS = 4096
PAGE_ROWS = 50
EXPORT_ROWS = 1000  # held in memory at a time
CHART_BUCKETS = (24, 72)  # stretches of time in a chart: more, as there are more requests
BUCKET_REQUESTS = 4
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
TAIL_REQUESTS = 200  # the fewest on either side, to compare their slowest 5%
TAIL_SLOWER = 1.5
MOST = 0.5  # a share beyond which one worker or user is named
LISTED_SLOWDOWNS = 5

UPKEEP_INTERVAL = 60.0

BENCHMARK_REPEATS = 3
BENCHMARK_TOKENS = 64
BENCHMARK_RENEW_INTERVAL = 1.0
BENCHMARK_LEASE = timedelta(seconds=30)  # one that is silent for this long is taken for lost
