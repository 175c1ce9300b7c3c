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

# Reading.
BLOCK_RECORDS = 4096
PAGE_ROWS = 50
EXPORT_ROWS = 2000  # held in memory at a time
CHART_BUCKETS = 100  # the most stretches of time in a chart
LISTED_USERS = 200  # in the filter: the busiest

# What counts as having got slower.
COMPARED_REQUESTS = 10  # the fewest on either side
NOTABLE_CHANGE = 0.15

UPKEEP_INTERVAL = 60.0

BENCHMARK_REPEATS = 3
BENCHMARK_TOKENS = 64
BENCHMARK_AGE = timedelta(minutes=30)  # an unfinished one is then taken for lost
