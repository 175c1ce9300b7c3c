"""Every limit on workspaces, on imports, and on running code from the page."""

MIB = 1 << 20

WORKSPACES = 500  # of one owner
NAME_CHARACTERS = 100
FILES = 10_000  # in one workspace
TOTAL_BYTES = 100 * MIB
FILE_BYTES = 20 * MIB  # an import skips a larger file
EDITABLE_BYTES = 4 * MIB  # a larger file is kept, and not opened
JSON_BYTES = 32 * MIB  # of one request: a file's text, or the listing of a folder
RUNS_LISTED = 200

# These count what an import goes on to skip, such as .git and .venv.
UPLOAD_BYTES = 256 * MIB
UPLOAD_ENTRIES = 200_000

# Run and Run tests, in one web process.
RUNNING = 8
RUNNING_PER_OWNER = 3
WARM_SANDBOXES = 4  # kept after their runs, so that the next run needn't start pytest
WARM_SECONDS = 300.0
WARM_CHANGE_BYTES = MIB  # when more than this has changed, a new copy is quicker
INPUT_CHARACTERS = 1_000_000
ARGUMENT_CHARACTERS = 10_000
OUTPUT_INTERVAL = 0.02  # seconds between batches of output
OUTPUT_BATCH_CHARACTERS = 64_000
FAILURES_LISTED = 200
