-- Applies one instance's report to one breaker's record, and returns the shared state. Times are
-- milliseconds on the server's clock. `protocol.rs` documents the report and the response.
--
-- The field names of the record are part of protocol version 1 and must not change:
--   outage       the ID of the current outage, which is its start time, or 0
--   ended        the ID of the last outage that a recovery ended
--   forced       true from `Fleet::force_open` until `Fleet::reset`
--   reset_at     the time of the last `Fleet::reset`, or 0
--   issued_at    the time of the last force or reset, or 0
--   hold_until   the end of the shared cooldown
--   cooldowns    the highest cooldown count that an instance has reported
--   holder       the instance that owns the probe lease, or ''
--   lease_until  the expiry time of the probe lease
--   votes        for each instance that has failed, the expiry time of its vote
--   waiting      for each instance that waits for the lease, the time of its first request
--   cause        the text of the latest failure, or ''; version 0.1 drops this field
local record_key, index_key = KEYS[1], KEYS[2]
local id, channel, instance_id, quorum = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local report = cjson.decode(ARGV[5])

local LEASE_TTL = 500 -- a lease that is neither used nor renewed expires after this time
local LEASE_LEAD_TIME = 250 -- the lease is granted this long before the cooldown ends
local VOTE_TTL = 10000 -- a vote stays valid for this long after its cooldown
local IDLE_TTL = 60000 -- the record of an outage without calls expires after this time
local DAY = 86400000 -- the record of a force or a reset expires after this time

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function create_record()
  return {
    outage = 0, ended = 0, reset_at = 0, forced = false, hold_until = 0, cooldowns = 0,
    holder = '', lease_until = 0, votes = {}, waiting = {}, issued_at = 0, cause = '',
  }
end

local function is_valid_integer(value)
  return type(value) == 'number' and value >= 0 and value < 1e13 and value % 1 == 0
end

-- Accepts only values that can be encoded again and that an instance can parse. Drops unknown
-- fields, and converts -0 to 0.
local function decode_record(text)
  local record, decoded = create_record(), cjson.decode(text)
  decoded.issued_at, decoded.cause = decoded.issued_at or 0, decoded.cause or ''
  for field, default_value in pairs(create_record()) do
    local value = decoded[field]
    assert(type(value) == type(default_value) and (type(value) ~= 'number' or is_valid_integer(value)))
    for instance, timestamp in pairs(type(value) == 'table' and value or {}) do
      assert(type(instance) == 'string' and is_valid_integer(timestamp))
    end
    record[field] = type(value) == 'number' and math.abs(value) or value
  end
  assert(record.cooldowns < 2 ^ 32)
  return record
end

local record, had_invalid_data = create_record(), false
local stored = redis.pcall('GET', record_key)
if stored then
  local is_valid, decoded = pcall(decode_record, stored)
  record, had_invalid_data = is_valid and decoded or record, not is_valid
end
local index_type = redis.call('TYPE', index_key).ok
if index_type ~= 'zset' and index_type ~= 'none' then
  redis.call('DEL', index_key)
  had_invalid_data = true
end

-- Each instance is subscribed to its own channel while it is connected.
local function is_connected(instance)
  return redis.call('PUBSUB', 'NUMSUB', channel .. ':' .. instance)[2] > 0
end

local function has_vote(instance)
  return (record.votes[instance] or 0) > now
end

-- Also removes the votes that have expired or whose instance has disconnected.
local function count_votes()
  local count = 0
  for instance in pairs(record.votes) do
    if has_vote(instance) and is_connected(instance) then
      count = count + 1
    else
      record.votes[instance] = nil
    end
  end
  return count
end

-- Removes and returns the next connected waiter. Instances without a vote have priority, and then
-- the oldest request.
local function pop_next_waiter()
  local best_instance, best_rank
  for instance, requested_at in pairs(record.waiting) do
    local rank = has_vote(instance) and requested_at + DAY or requested_at
    if not best_instance or rank < best_rank then
      best_instance, best_rank = instance, rank
    end
  end
  if best_instance then
    record.waiting[best_instance] = nil
    return is_connected(best_instance) and best_instance or pop_next_waiter()
  end
end

local kind, should_publish, is_command_updated = report.deed, false, false
local reported_command = report.command or { forced = false, issued_at = 0 }

-- `issued_at` orders the commands for a breaker, so it increases even if the clock does not.
local function get_next_timestamp()
  return math.max(now, record.issued_at + 1, reported_command.issued_at + 1)
end

-- Version 0.1 writes records without `issued_at`.
if record.issued_at == 0 and (record.forced or record.reset_at > 0) then
  record.issued_at, is_command_updated = record.forced and get_next_timestamp() or record.reset_at, true
end

-- Restores a command that Redis has lost. A reset does not end an outage that began after it.
if reported_command.issued_at > record.issued_at then
  local has_earlier_outage = record.outage > 0 and record.outage < reported_command.issued_at
  if record.forced ~= reported_command.forced or has_earlier_outage then
    record, should_publish = create_record(), true
  end
  record.forced, record.issued_at = reported_command.forced, reported_command.issued_at
  record.reset_at = record.forced and 0 or math.min(record.issued_at, now)
  is_command_updated = true
end

local was_reset = record.reset_at > 0
  and (kind == 'held' or (record.reset_at <= now and now - record.reset_at < report.age))
local has_outage_ended = report.outage > 0 and report.outage == record.ended
local is_current_outage = report.outage > 0 and report.outage == record.outage

if kind == 'reset' then
  local issued_at = get_next_timestamp()
  record, should_publish = create_record(), true
  record.reset_at, record.issued_at = now, issued_at
elseif kind == 'force' or (kind == 'held' and not was_reset and not record.forced) then
  local issued_at = get_next_timestamp()
  record, should_publish = create_record(), should_publish or not record.forced
  record.forced, record.issued_at = true, issued_at
elseif record.forced or was_reset or has_outage_ended then
  kind = 'nothing'
elseif kind == 'recovered' and is_current_outage then
  local reset_at, issued_at = record.reset_at, record.issued_at
  record, should_publish = create_record(), true
  record.ended, record.reset_at, record.issued_at = report.outage, reset_at, issued_at
elseif kind == 'recovered' then
  record.votes[instance_id], record.waiting[instance_id] = nil, nil
elseif kind == 'failed' then
  if record.outage == 0 and count_votes() == 0 then
    record.cause = ''
  end
  record.votes[instance_id] = now + report.hold + VOTE_TTL
  record.cause = report.cause or record.cause
  local is_new_outage = count_votes() >= quorum and record.outage == 0
  if is_new_outage then
    record.outage, should_publish = math.max(now, record.ended + 1), true
  end
  if is_new_outage or is_current_outage then
    record.hold_until = math.max(record.hold_until, now + report.hold)
    record.cooldowns = math.max(record.cooldowns, report.cooldowns)
  end
end

local requests_lease = report.wants_turn and record.outage > 0
if record.outage > 0 then
  if requests_lease then
    -- Limit the cooldown to this instance's maximum, in case the server's clock was set back or
    -- another instance has different settings.
    record.hold_until = math.min(record.hold_until, now + report.longest_cooldown)
    record.waiting[instance_id] = record.holder ~= instance_id and (record.waiting[instance_id] or now) or nil
  end
  local max_lease_until = math.max(now, record.hold_until) + LEASE_TTL
  record.lease_until = math.min(record.lease_until, max_lease_until)
  local is_lease_released = record.holder == instance_id and (kind == 'failed' or kind == 'passed')
  local is_lease_expired = record.holder ~= '' and record.lease_until < now
  if is_lease_released or is_lease_expired or (record.holder ~= '' and not is_connected(record.holder)) then
    record.holder = ''
  end
  if kind == 'probing' and (record.holder == instance_id or record.holder == '') then
    record.holder, record.lease_until = instance_id, max_lease_until
  elseif is_lease_expired and requests_lease then
    -- Bypass the queue: this instance has calls now, and the waiters may no longer have any.
    record.holder, record.lease_until, record.waiting[instance_id] = instance_id, max_lease_until, nil
  elseif record.holder == '' and (requests_lease or kind ~= 'nothing') and now + LEASE_LEAD_TIME >= record.hold_until then
    record.holder, record.lease_until = pop_next_waiter() or '', max_lease_until
    if record.holder ~= '' and record.holder ~= instance_id then
      redis.call('PUBLISH', channel .. ':' .. record.holder, id)
    end
  end
end

-- Each report on a forced breaker renews its record and its entry in the index.
if kind ~= 'nothing' or requests_lease or had_invalid_data or is_command_updated or record.forced then
  local expires_at = math.max(now + IDLE_TTL, record.hold_until + IDLE_TTL, record.reset_at + DAY, record.forced and now + DAY or 0)
  for _, vote_expires_at in pairs(record.votes) do
    expires_at = math.max(expires_at, vote_expires_at)
  end
  local ttl = math.min(expires_at - now, DAY)
  redis.call('SET', record_key, cjson.encode(record), 'PX', ttl)
  if record.forced or record.outage > 0 then
    redis.call('ZADD', index_key, now + ttl, id)
    redis.call('PEXPIRE', index_key, DAY)
  else
    redis.call('ZREM', index_key, id)
  end
end
if should_publish then
  redis.call('PUBLISH', channel, id)
end

return cjson.encode({
  outage = record.outage, recovered = has_outage_ended, reset = was_reset, forced = record.forced,
  hold_ms = math.max(record.hold_until - now, 0), cooldowns = record.cooldowns,
  has_turn = record.holder == instance_id, damaged = had_invalid_data,
  cause = record.cause ~= '' and record.cause or nil,
  command = record.issued_at > 0 and { forced = record.forced, issued_at = record.issued_at } or nil,
})
