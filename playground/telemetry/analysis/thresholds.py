"""The thresholds that decide whether a figure has got slower, and which causes are named."""

COMPARED_REQUESTS = 10  # the fewest on either side
SAMPLED_REQUESTS = 2000  # the latest of each kind are all looked at, and as many of the others
FEWEST_SAMPLED = 500  # for each model, where several share those
SLOWER = 1.2  # times
CONTRIBUTES = 1.08  # times, for one of its causes
TAIL_REQUESTS = 200  # the fewest on either side, to compare their slowest 5%
TAIL_SLOWER = 1.5
MOST = 0.5  # a share beyond which one worker or user is named
NEARLY_ALL = 0.9  # of the requests, before and after, for one set-up to have replaced another
SHIFTED = 0.2  # of the requests, for a new mix of set-ups to be named
LISTED_SLOWDOWNS = 5
