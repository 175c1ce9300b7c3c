"""Defines each step in a request's life as a Lua script.

A step is atomic, so a request is always either queued, claimed or gone, whoever dies and whenever.
Times are milliseconds on Redis's clock, which is the only one that all machines share.

| A request's field | Holds |
|---|---|
| `payload`, `submitted`, `waited` | The request, when it came, and how long until a worker began |
| `owner` | Whose it is |
| `queue`, `owned`, `subject` | The keys of its queue, its owner's set and its cache affinity |
| `kept_for`, `kept_until` | The worker that may have its prompt cached, and is let take it first |
| `claim`, `claimed_until` | The number of the one claim that counts, and that claim's lease |
| `resume_in` | Its queue if it is requeued with text written. Empty if it can't be requeued |
| `deaths`, `cancelled` | How many workers died on it, and whether its client has asked to stop |
"""

from inference import limits
from inference.transport import keys

Argument = str | bytes | int

_ROUND = 1 << 20  # a score is a round, in these units, plus a place within the round
_LOOK_PAST = 32  # requests at the head of a queue that are kept for other workers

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

local function enqueue(queue, score)
    redis.call('HSET', request, 'queue', queue)
    redis.call('ZADD', queue, score, id)
    redis.call('PEXPIRE', queue, client_lease)
    for _, worker in ipairs(redis.call('SMEMBERS', '{keys.WORKERS}')) do
        local doorbell = '{keys.doorbell("")}' .. worker
        if redis.call('EXISTS', doorbell) == 0 then redis.call('RPUSH', doorbell, 1) end
        redis.call('PEXPIRE', doorbell, worker_lease)
    end
end

local function dequeue()
    local queue = redis.call('HGET', request, 'queue')
    return queue and redis.call('ZREM', queue, id) == 1
end

local function withdraw()
    local waited, submitted = unpack(redis.call('HMGET', request, 'waited', 'submitted'))
    append('withdrawn', waited or now - submitted)
end

-- Voids the claim, so that nothing more from its worker counts, and queues the request first.
local function requeue(died)
    redis.call('HINCRBY', request, 'claim', 1)
    redis.call('HDEL', request, 'claimed_until', 'kept_for')
    local deaths = redis.call('HINCRBY', request, 'deaths', died)
    local queue, resume_in, cancelled = unpack(
        redis.call('HMGET', request, 'queue', 'resume_in', 'cancelled'))
    if cancelled then
        withdraw()
    elseif deaths >= {limits.MAX_WORKER_DEATHS} or resume_in == '' then
        append('abandoned', deaths)
    else
        enqueue(redis.call('EXISTS', events) == 1 and resume_in or queue, 0)
    end
end

-- The first request that this worker may take now, and whether any is kept for another worker.
-- It passes over those of the skipped owners, and drops those of dead clients on the way.
local function first_for(worker, queue, skipped)
    local place, kept = 0, 0
    while kept < {_LOOK_PAST} do
        local id, score = unpack(redis.call('ZRANGE', queue, place, place, 'WITHSCORES'))
        if not id then break end
        local alive, owner, kept_for, kept_until = unpack(redis.call(
            'HMGET', '{keys.request("")}' .. id, 'submitted', 'owner', 'kept_for', 'kept_until'))
        if not alive then
            redis.call('ZREM', queue, id)
        elseif skipped and skipped[owner] then
            place = place + 1
        elseif kept_for and kept_for ~= worker and tonumber(kept_until) > now then
            place, kept = place + 1, kept + 1
        else
            return id, score
        end
    end
    return nil, kept > 0
end
"""

# Takes the payload, the owner, the subject's key, and then the queues through its own. Returns its
# position, 'used', 'full' or 'greedy'.
# A queue is served in rounds, and an owner has one request in each.
SUBMIT = f"""{_PRELUDE}
if redis.call('HSETNX', request, 'submitted', now) == 0 then return 'used' end
redis.call('PEXPIRE', request, client_lease)
if redis.call('HEXISTS', request, 'cancelled') == 1 then
    withdraw()
    return 0
end
local queue, subject = ARGV[#ARGV], ARGV[4]
if redis.call('ZCARD', queue) >= {limits.MAX_QUEUED} then return 'full' end

local owned = '{keys.OWNED}' .. queue .. ':' .. ARGV[3]
local latest = tonumber(redis.call('GET', '{keys.SERVED}' .. queue) or 0)
for _, other in ipairs(redis.call('SMEMBERS', owned)) do
    local score = redis.call('ZSCORE', queue, other)
    if score then latest = math.max(latest, score) else redis.call('SREM', owned, other) end
end
if redis.call('SCARD', owned) >= {limits.MAX_QUEUED_BY_OWNER} then return 'greedy' end
redis.call('SADD', owned, id)
redis.call('PEXPIRE', owned, client_lease)
local round = latest - latest % {_ROUND} + {_ROUND}
local last = redis.call(
    'ZREVRANGEBYSCORE', queue, round + {_ROUND - 1}, round, 'WITHSCORES', 'LIMIT', 0, 1)[2]

redis.call('HSET', request,
    'payload', ARGV[2], 'owner', ARGV[3], 'subject', subject, 'owned', owned)
local worker, wait = unpack(redis.call('HMGET', subject, 'worker', 'wait'))
if worker and redis.call('EXISTS', '{keys.worker("")}' .. worker) == 1 then
    redis.call('HSET', request, 'kept_for', worker, 'kept_until', now + wait)
end
enqueue(queue, last and last + 1 or round)
local ahead = redis.call('ZRANK', queue, id)
for i = 5, #ARGV - 1 do ahead = ahead + redis.call('ZCARD', ARGV[i]) end
return ahead
"""

# The mark is left even for an unknown id, because a cancel can overtake its own request.
CANCEL = f"""{_PRELUDE}
redis.call('HSET', request, 'cancelled', 1)
redis.call('PEXPIRE', request, client_lease)
if dequeue() then withdraw() end
"""

# Renews the client's lease, and requeues the request if its worker's has run out. Takes the id of
# the last event read. Returns 'lost', 'running', or the queue that the request waits in.
WATCH = f"""{_PRELUDE}
local queue, owned, claimed_until = unpack(
    redis.call('HMGET', request, 'queue', 'owned', 'claimed_until'))
local last = redis.call('XREVRANGE', events, '+', '-', 'COUNT', 1)[1]
local unread = last and last[1] ~= ARGV[2]
if not queue then return unread and 'running' or 'lost' end
for _, key in ipairs({{request, events, queue, owned, '{keys.SERVED}' .. queue}}) do
    redis.call('PEXPIRE', key, client_lease)
end
if unread then return 'running' end
if not claimed_until then return queue end
if tonumber(claimed_until) <= now then requeue(1) end
return 'running'
"""

# The client has left. A worker that is serving the request finds it gone, and stops.
RELEASE = f"""{_PRELUDE}
dequeue()
redis.call('DEL', request, events)
"""

# Takes the worker's id, its model, how long its caches are worth waiting for, a JSON object whose
# keys are the owners to pass over, and the queues to try. Returns a request's id, owner, payload,
# waiting time, queue, claim number and events so far. With none to take, it returns whether any is
# kept for another worker.
CLAIM = f"""{_PRELUDE}
local worker, model, skipped, kept = ARGV[1], ARGV[2], cjson.decode(ARGV[4]), 0
for i = 5, #ARGV do
    local queue = ARGV[i]
    local id, score = first_for(worker, queue, skipped)
    if id then
        local request = '{keys.request("")}' .. id
        local owner, payload, submitted, waited, subject = unpack(
            redis.call('HMGET', request, 'owner', 'payload', 'submitted', 'waited', 'subject'))
        redis.call('ZREM', queue, id)
        local served = math.max(score, redis.call('GET', '{keys.SERVED}' .. queue) or 0)
        redis.call('SET', '{keys.SERVED}' .. queue, served, 'PX', client_lease)
        redis.call('HSET', subject, 'worker', worker, 'wait', ARGV[3])
        redis.call('PEXPIRE', subject, {limits.TYPING_TIMEOUT * 1000:.0f})

        -- Token ids mean the same only to the same model.
        local resume_in = queue
        if queue == '{keys.own_queue("")}' .. worker then
            resume_in = ''
        elseif model ~= '' and (queue == '{keys.URGENT}' or queue == '{keys.OTHERS}') then
            resume_in = queue .. '{keys.FOR_MODEL}' .. model
        end
        waited = waited or tostring(now - submitted)
        redis.call('HSET', request,
            'waited', waited, 'resume_in', resume_in, 'claimed_until', now + worker_lease)
        local claim = redis.call('HINCRBY', request, 'claim', 1)
        local so_far = redis.call('XRANGE', '{keys.events("")}' .. id, '-', '+')
        return {{id, owner or '', payload, waited, queue, claim, so_far}}
    end
    if score then kept = 1 end
end
return kept
"""

STOP, CONTINUE, PREEMPT = range(3)  # what REPORT returns

# Takes the claim's number, the worker's id and the urgent queue for its model, and then events as
# kinds and bodies. Renews the claim's lease and appends the events. Returns whether the reply is
# still wanted from this worker, and if so, whether an urgent request waits for it.
REPORT = f"""{_PRELUDE}
local claim, cancelled = unpack(redis.call('HMGET', request, 'claim', 'cancelled'))
if claim ~= ARGV[2] then return {STOP} end
redis.call('HSET', request, 'claimed_until', now + worker_lease)
for i = 5, #ARGV, 2 do
    append(ARGV[i], ARGV[i + 1])
    if ARGV[i] ~= 'Delta' then redis.call('HDEL', request, 'claim') end  -- it has ended
end
if cancelled then return {STOP} end
local urgent = first_for(ARGV[3], '{keys.URGENT}') or first_for(ARGV[3], ARGV[4])
return urgent and {PREEMPT} or {CONTINUE}
"""

# Takes the claim's number, and 1 if the request may have broken its worker.
REQUEUE = f"""{_PRELUDE}
if redis.call('HGET', request, 'claim') == ARGV[2] then requeue(ARGV[3]) end
"""


def call(request_id: str, *arguments: Argument) -> tuple[list[str], list[Argument]]:
    """Returns the keys and arguments for a script about one request."""
    return [keys.request(request_id), keys.events(request_id)], [request_id, *arguments]
