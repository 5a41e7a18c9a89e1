-- Takes in one instance's report on one breaker, and answers how the fleet stands. Times are
-- milliseconds on the server's clock.
local record_key, index_key = KEYS[1], KEYS[2]
local id, channel, me, quorum = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local report = cjson.decode(ARGV[5])

local LEASE = 500 -- a turn that is not used or renewed passes on after this
local LEAD = 250 -- a turn is given this long before the cooldown ends
local VOTE = 10000 -- a failure counts for this long after its cooldown
local IDLE = 60000 -- an outage that nobody calls into is forgotten after this
local DAY = 86400000 -- a command is remembered for this long

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function fresh()
  return {
    outage = 0, ended = 0, reset_at = 0, forced = false, hold_until = 0, cooldowns = 0,
    holder = '', lease_until = 0, votes = {}, waiting = {},
  }
end

local function is_count(value)
  return type(value) == 'number' and value >= 0 and value < 1e13 and value % 1 == 0
end

-- Takes only what can be encoded again, and read by an instance: no other field, and no -0.
local function decode(text)
  local record, found = fresh(), cjson.decode(text)
  for field, example in pairs(fresh()) do
    local value = found[field]
    assert(type(value) == type(example) and (type(value) ~= 'number' or is_count(value)))
    for instance, stamp in pairs(type(value) == 'table' and value or {}) do
      assert(type(instance) == 'string' and is_count(stamp))
    end
    record[field] = type(value) == 'number' and math.abs(value) or value
  end
  assert(record.cooldowns < 2 ^ 32)
  return record
end

local record, damaged = fresh(), false
local stored = redis.pcall('GET', record_key)
if stored then
  local is_sound, decoded = pcall(decode, stored)
  record, damaged = is_sound and decoded or record, not is_sound
end
local index_type = redis.call('TYPE', index_key).ok
if index_type ~= 'zset' and index_type ~= 'none' then
  redis.call('DEL', index_key)
  damaged = true
end

-- An instance listens on a channel of its own for as long as it is connected.
local function is_alive(instance)
  return redis.call('PUBSUB', 'NUMSUB', channel .. ':' .. instance)[2] > 0
end

local function has_vote(instance)
  return (record.votes[instance] or 0) > now
end

local function count_votes()
  local count = 0
  for instance in pairs(record.votes) do
    if has_vote(instance) and is_alive(instance) then
      count = count + 1
    else
      record.votes[instance] = nil
    end
  end
  return count
end

-- Those that have not failed themselves go first, and otherwise the longest waiting.
local function next_in_line()
  local first, first_rank
  for instance, since in pairs(record.waiting) do
    local rank = has_vote(instance) and since + DAY or since
    if not first or rank < first_rank then
      first, first_rank = instance, rank
    end
  end
  if first then
    record.waiting[first] = nil
    return is_alive(first) and first or next_in_line()
  end
end

local deed, is_news = report.deed, false
local was_reset = record.reset_at > 0 and record.reset_at <= now
  and (deed == 'held' or now - record.reset_at < report.age)
local has_recovered = report.outage > 0 and report.outage == record.ended
local follows = report.outage > 0 and report.outage == record.outage

if deed == 'reset' then
  record, is_news = fresh(), true
  record.reset_at = now
elseif deed == 'force' or (deed == 'held' and not was_reset) then
  record, is_news = fresh(), not record.forced
  record.forced = true
elseif record.forced or was_reset or has_recovered then
  deed = 'nothing'
elseif deed == 'recovered' and follows then
  local reset_at = record.reset_at
  record, is_news = fresh(), true
  record.ended, record.reset_at = report.outage, reset_at
elseif deed == 'recovered' then
  record.votes[me], record.waiting[me] = nil, nil
elseif deed == 'failed' then
  record.votes[me] = now + report.hold + VOTE
  if count_votes() >= quorum and record.outage == 0 then
    record.outage, is_news = math.max(now, record.ended + 1), true
  end
  if is_news or follows then
    record.hold_until = math.max(record.hold_until, now + report.hold)
    record.cooldowns = math.max(record.cooldowns, report.cooldowns)
  end
end

local asks = report.wants_turn and record.outage > 0
if record.outage > 0 then
  if asks then
    -- Neither a clock that was set back nor another's settings hold an instance for longer.
    record.hold_until = math.min(record.hold_until, now + report.longest_cooldown)
    record.waiting[me] = record.holder ~= me and (record.waiting[me] or now) or nil
  end
  local full_lease = math.max(now, record.hold_until) + LEASE
  record.lease_until = math.min(record.lease_until, full_lease)
  local is_over = record.holder == me and (deed == 'failed' or deed == 'passed')
  local has_lapsed = record.holder ~= '' and record.lease_until < now
  if is_over or has_lapsed or (record.holder ~= '' and not is_alive(record.holder)) then
    record.holder = ''
  end
  if deed == 'probing' and (record.holder == me or record.holder == '') then
    record.holder, record.lease_until = me, full_lease
  elseif has_lapsed and asks then
    -- It has calls now. The line may be full of instances that no longer have any.
    record.holder, record.lease_until, record.waiting[me] = me, full_lease, nil
  elseif record.holder == '' and (asks or deed ~= 'nothing') and now + LEAD >= record.hold_until then
    record.holder, record.lease_until = next_in_line() or '', full_lease
    if record.holder ~= '' and record.holder ~= me then
      redis.call('PUBLISH', channel .. ':' .. record.holder, id)
    end
  end
end

if deed ~= 'nothing' or asks or damaged then
  local needed_until = math.max(now + IDLE, record.hold_until + IDLE, record.reset_at + DAY, record.forced and now + DAY or 0)
  for _, vote_until in pairs(record.votes) do
    needed_until = math.max(needed_until, vote_until)
  end
  local life = math.min(needed_until - now, DAY)
  redis.call('SET', record_key, cjson.encode(record), 'PX', life)
  if record.forced or record.outage > 0 then
    redis.call('ZADD', index_key, now + life, id)
    redis.call('PEXPIRE', index_key, DAY)
  else
    redis.call('ZREM', index_key, id)
  end
end
if is_news then
  redis.call('PUBLISH', channel, id)
end

return cjson.encode({
  outage = record.outage, recovered = has_recovered, reset = was_reset, forced = record.forced,
  hold_ms = math.max(record.hold_until - now, 0), cooldowns = record.cooldowns,
  has_turn = record.holder == me, damaged = damaged,
})
