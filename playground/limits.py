"""Every limit of the web side. Those on what a request may hold are in inference/limits.py."""

from datetime import timedelta

MIB = 1 << 20

# One websocket.
FRAME_BYTES = 8 * MIB  # a larger frame gets an error
FATAL_FRAME_BYTES = 64 * MIB  # a larger one isn't even read: the socket closes with 1009
UNREAD_BYTES = 4 * MIB  # replies that wait for a slow reader; past this the socket is dropped
UNHANDLED_FRAMES = 256  # frames that wait for us; past this we stop reading until they are done
OPEN_REQUESTS = 128
ID_CHARACTERS = 128

GUEST_COOKIE_AGE = timedelta(days=400)  # the most that browsers allow
