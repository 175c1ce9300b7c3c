"""Each step in a request's life, as a Lua script.

A step is atomic, so a request is always either queued, claimed or gone, whoever dies and whenever.
Times are milliseconds on Redis's clock, which is the only one that all machines share.
"""

from inference import limits
from inference.transport import keys

_PRELUDE = f"""
local client_lease = {limits.CLIENT_LEASE * 1000:.0f}
local worker_lease = {limits.WORKER_LEASE * 1000:.0f}
local id = ARGV[1]
local request, events = KEYS[1], KEYS[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local function append(kind, body)
    redis.call('XADD', events, '0-' .. (redis.call('XLEN', events) + 1), kind, body)
    redis.call('PEXPIRE', events, client_lease)
end

local function dequeue()
    local queue = redis.call('HGET', request, 'queue')
    return queue and redis.call('LREM', queue, 1, id) == 1
end
"""

# Takes the payload, then the queues through its own. Returns its position, 'used' or 'full'.
SUBMIT = f"""{_PRELUDE}
if redis.call('HSETNX', request, 'submitted', now) == 0 then return 'used' end
redis.call('PEXPIRE', request, client_lease)
if redis.call('HEXISTS', request, 'cancelled') == 1 then
    append('withdrawn', 0)
    return 0
end
if redis.call('LLEN', ARGV[#ARGV]) >= {limits.MAX_QUEUED} then return 'full' end
local ahead = 0
for i = 3, #ARGV do ahead = ahead + redis.call('LLEN', ARGV[i]) end
redis.call('HSET', request, 'payload', ARGV[2], 'queue', ARGV[#ARGV])
redis.call('RPUSH', ARGV[#ARGV], id)
redis.call('PEXPIRE', ARGV[#ARGV], client_lease)
if redis.call('LLEN', '{keys.DOORBELL}') <= ahead then redis.call('RPUSH', '{keys.DOORBELL}', 1) end
redis.call('PEXPIRE', '{keys.DOORBELL}', client_lease)
return ahead
"""

# The mark is left even for an unknown id, because a cancel can overtake its own request.
CANCEL = f"""{_PRELUDE}
redis.call('HSET', request, 'cancelled', 1)
redis.call('PEXPIRE', request, client_lease)
local submitted = redis.call('HGET', request, 'submitted')
if dequeue() and submitted then append('withdrawn', now - submitted) end
"""

# Renews the client's lease. Takes the id of the last event read. Returns the request's state.
WATCH = f"""{_PRELUDE}
if redis.call('HEXISTS', request, 'submitted') == 0 then return 'lost' end
for _, key in ipairs({{request, events, redis.call('HGET', request, 'queue') or nil}}) do
    redis.call('PEXPIRE', key, client_lease)
end
local last = redis.call('XREVRANGE', events, '+', '-', 'COUNT', 1)[1]
if last and last[1] ~= ARGV[2] then return 'running' end
local claimed_until = redis.call('HGET', request, 'claimed_until')
if not claimed_until then return 'queued' end
return tonumber(claimed_until) > now and 'running' or 'orphaned'
"""

# The client has left. A worker that is serving the request finds it gone, and stops.
RELEASE = f"""{_PRELUDE}
dequeue()
redis.call('DEL', request, events)
"""

# Takes the queues to try, in order. Returns the id, payload, waiting time and queue of the first
# request that is still wanted.
CLAIM = f"""{_PRELUDE}
for i = 2, #ARGV do
    for id in function() return redis.call('LPOP', ARGV[i]) or nil end do
        local request = '{keys.request("")}' .. id
        local payload, submitted = unpack(redis.call('HMGET', request, 'payload', 'submitted'))
        if payload then
            redis.call('HSET', request, 'claimed_until', now + worker_lease)
            return {{id, payload, tostring(now - submitted), ARGV[i]}}
        end
    end
end
return false
"""

UNWANTED, WANTED, OUTRANKED = range(3)

# Renews the worker's lease, then appends the events given as kinds and bodies, if there are any.
# Returns whether the reply is still wanted, and if so, whether an urgent request waits.
REPORT = f"""{_PRELUDE}
local claimed, cancelled = unpack(redis.call('HMGET', request, 'claimed_until', 'cancelled'))
if not claimed then return {UNWANTED} end
redis.call('HSET', request, 'claimed_until', now + worker_lease)
for i = 2, #ARGV, 2 do append(ARGV[i], ARGV[i + 1]) end
if cancelled then return {UNWANTED} end
return redis.call('LLEN', '{keys.URGENT}') > 0 and {OUTRANKED} or {WANTED}
"""


def call(request_id: str, *arguments: str | bytes) -> tuple[list[str], list[str | bytes]]:
    """The keys and arguments for a script about one request."""
    return [keys.request(request_id), keys.events(request_id)], [request_id, *arguments]
