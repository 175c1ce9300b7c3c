"""Every limit of the web side. The limits on a request's contents are in inference/limits.py."""

from datetime import timedelta

from inference.limits import DRAIN

MIB = 1 << 20

# One websocket.
FRAME_BYTES = 8 * MIB  # a larger frame gets an error
FATAL_FRAME_BYTES = 64 * MIB  # a larger one isn't even read: the socket closes with 1009
UNREAD_BYTES = 4 * MIB  # replies that wait for a slow reader; past this the socket is dropped
UNHANDLED_FRAMES = 256  # frames that wait for us; past this we stop reading until they are done
OPEN_REQUESTS = 128
ID_CHARACTERS = 128
FEEDBACK_REQUESTS = 1024  # the latest ones, whose ids `feedback` may still name
AUTH_SECONDS = 10  # that an unauthenticated client has in which to send `auth`

# One HTTP request.
BODY_BYTES = FRAME_BYTES  # a larger one gets an error from /v1/ and /infill
FATAL_BODY_BYTES = 512 * MIB  # on any route, a larger one isn't even read
CHOICES = 128  # replies that it may ask for, over all its prompts
KEEP_ALIVE_INTERVAL = 5.0  # seconds of silence, after which a stream gets an empty event
MODELS_AGE = 1.0  # seconds for which the list of running models is trusted

# What `hotloop lsp` sends and keeps.
LSP_SIDE_CHARACTERS = 200_000  # of the file, on each side of the cursor
LSP_OTHER_FILES = 4  # open files, those edited last
LSP_OTHER_CHARACTERS = 8000  # from the top of each
LSP_SUGGESTIONS = 16  # the latest ones, whose acceptance can still be reported

# Accounts. Plain numbers that are times are seconds.
NAME_CHARACTERS = 48  # of a user, a key or an invitation
KEYS = 100  # of one user
INVITATION_AGE = timedelta(days=7)
SESSION_AGE = timedelta(days=90)  # since the playground was last opened
CREDENTIAL_CHECK_INTERVAL = 1.0  # between looks at whether a socket's key or session has ended
SIGN_IN_WINDOW = timedelta(minutes=15)
FAILED_SIGN_INS = 10  # in that time, for one name from one address
FAILED_SIGN_INS_IN_ALL = 100  # for one name, and for one address
HTTPS_ONLY_AGE = timedelta(days=30)  # for which a browser refuses plain HTTP to a public host

# One user, over all web processes. This machine's own user has neither limit.
REQUESTS_PER_MINUTE = 6000
SOCKETS_PER_USER = 512
SOCKETS = 2048  # of everyone, in one web process
SOCKET_LEASE = 30  # a killed process's sockets count for this long
COUNT_INTERVAL = 0.1  # requests are counted in batches this far apart
COUNT_TIMEOUT = 2.0

# What is kept.
GUEST_AGE = timedelta(days=30)  # a guest's workspaces and runs, after the last visit or change
LOCAL_GUEST_AGE = timedelta(days=400)  # on this machine: as long as browsers keep a cookie
RUN_AGE = timedelta(days=90)
KEPT_RUNS = 1000  # of one owner. Past this or the next, the oldest that have ended are deleted
KEPT_RUN_BYTES = 1024 * MIB  # of the files that they were given
RESPONSE_AGE = timedelta(days=30)  # of one that `previous_response_id` may name
KEPT_RESPONSES = 1000  # of one owner. Past this or the next, the oldest are deleted
KEPT_RESPONSE_BYTES = 256 * MIB
STORED_BYTES = 2048 * MIB  # of the files in all of one owner's workspaces

# What a run may be given. The frame's limit bounds the files' size, and agent/limits.py the task's.
RUN_FILES = 10_000
PATH_BYTES = 1024
PATH_PARTS = 64
NAME_BYTES = 255  # of one part: the most that file systems take
RUN_TEST_SECONDS = 300  # the most that it may ask for one run of its tests
TEST_COMMAND_CHARACTERS = 4096
EARLIER_TURNS = 20  # the latest of the runs that it continues, of which the model is told

UNFINISHED_RUNS = 32  # of one owner
QUEUED_RUNS = 1024  # of everyone
SANDBOX_RETRY = 60  # seconds, after a self-test that failed
RUNS_AT_ONCE = 4  # in one Celery worker

# Workspaces.
WORKSPACES = 500  # of one owner
WORKSPACE_NAME_CHARACTERS = 100
WORKSPACE_FILES = 10_000
WORKSPACE_BYTES = 100 * MIB
IMPORTED_FILE_BYTES = 20 * MIB  # an import skips a larger file
EDITABLE_BYTES = 4 * MIB  # a larger file is kept, and not opened
WORKSPACE_JSON_BYTES = 32 * MIB  # of one request: a file's text, or the listing of a folder

# An import. These count what it goes on to skip, such as .git and .venv.
UPLOAD_BYTES = 256 * MIB
UPLOAD_ENTRIES = 200_000
UPLOAD_PATH_CHARACTERS = 4096  # the most that Linux takes

# Run and Run tests, in one web process.
PROGRAMS = 8
PROGRAMS_PER_OWNER = 3
WARM_SANDBOXES = 4  # kept after their runs, so that the next run needn't start pytest
WARM_SECONDS = 300.0
WARM_CHANGE_BYTES = MIB  # when more than this has changed, a new copy is quicker
PROGRAM_INPUT_CHARACTERS = 1_000_000
PROGRAM_ARGUMENT_CHARACTERS = 10_000
OUTPUT_INTERVAL = 0.02  # seconds between batches of output
OUTPUT_BATCH_CHARACTERS = 64_000
FAILURES_LISTED = 200

# A run at work. Plain numbers are seconds.
RUN_FLUSH_INTERVAL = 0.02  # its events are stored and sent in batches this far apart
RUN_CANCEL_INTERVAL = 0.1
RUN_RENEW_INTERVAL = 1.0
RUN_LEASE = timedelta(seconds=15)  # a worker that is silent for this long is taken for dead
RUN_DELIVERY = timedelta(seconds=2)  # a task not begun by then, with a thread free, is sent again
RUN_SWEEP_INTERVAL = 1.0
RUN_RETRY_INTERVAL = 0.5  # while the database fails
RUN_SILENCE = 1800  # twice the agent's time limit. A run without an event for so long is stopped,
RUN_STOPPING = 120  # and one that then does nothing for this long is stuck
RUN_WORKER_LEASE = timedelta(seconds=10)  # without a heartbeat, after which /health says so,
RUN_WORKER_MISSED = timedelta(minutes=10)  # until it takes the workers for gone on purpose
OUTAGE_REPORT_AGE = timedelta(seconds=2)  # a run renews its report at each try

# The database, for each process.
POSTGRESQL_CONNECTIONS = 16
POSTGRESQL_WAIT = 5  # seconds, for one of them
SQLITE_WAIT = 20  # seconds, for its lock
LOCK_NOTICE = 5  # seconds, after which /health, runs and `doctor` say that it is locked
DATABASE_STEADY = 5  # seconds that it must have worked, before a run's lease counts as lapsed

# Frozen processes. Times are seconds, and leave out those in which the machine slept.
LIVENESS_INTERVAL = 1.0  # between heartbeats, and between looks at a process or the database
STOPPED_SECONDS = 20  # after which a child that was stopped, as by SIGSTOP, is replaced
SILENT_SECONDS = 90  # and one whose heartbeats have ceased

DRAIN_SECONDS = DRAIN  # that work in flight gets after SIGTERM, as in an inference worker

# Following a run.
REPLAY_PAGE_FRAMES = 500
FOLLOW_WAIT = 30.0  # in one read from Redis
FOLLOW_INTERVAL = 1.0  # between looks in the database for frames that Redis has missed
RUN_STREAM_FRAMES = 1000
RUN_STREAM_AGE = timedelta(minutes=1)
RUN_STREAM_TIMEOUT = 2.0

# Speed records. Plain numbers that are times are seconds.
RECORD_INTERVAL = 0.5  # records are stored in batches this far apart
UNWRITTEN_RECORDS = 100_000  # that wait while the database fails; past this the oldest are dropped
LEFT_WAIT = 60.0  # for the figures of a request whose client has left
UPKEEP_INTERVAL = 60.0  # between rounds of retention

# The dashboard's live view.
LIVE_INTERVAL = 1.0
THROUGHPUT_SECONDS = 120  # of tokens a second that are kept
NOW_SECONDS = 3  # "now" is the mean of this many
DASHBOARD_REDIS_TIMEOUT = 2.0
LIVE_ROWS = 8
SUMMARY_INTERVAL = 3.0  # at the least
SUMMARY_REST = 50  # times as long as it took to make
LATE_HEARTBEAT = 3.0

# The dashboard's other pages.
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

BENCHMARK_REPEATS = 3
BENCHMARK_TOKENS = 64
BENCHMARK_RENEW_INTERVAL = 1.0
BENCHMARK_LEASE = timedelta(seconds=30)  # one that is silent for this long is taken for lost
