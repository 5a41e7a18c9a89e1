-- Merges an instance's commands into the command log, and returns the log's digest and entries.
-- The log holds the latest force or reset of each breaker. Its key has no TTL, so that the
-- `volatile-*` policies never evict it; the entries expire instead. Times are milliseconds on the
-- server's clock.
local log_key, reported = KEYS[1], cjson.decode(ARGV[1])

local MAX_ENTRIES = 1000
local HOUR = 3600000
-- No longer than the record of a reset by version 0.1, which does not update this log.
local FORCE_TTL = 24 * HOUR
local RESET_TTL = 30 * 24 * HOUR

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function check_timestamp(value)
  assert(type(value) == 'number' and value >= 1 and value < 1e13 and value % 1 == 0)
  return value
end

local function decode_log(text)
  local log = {}
  for id, entry in pairs(cjson.decode(text)) do
    assert(type(id) == 'string' and type(entry.forced) == 'boolean')
    log[id] = {
      forced = entry.forced,
      issued_at = check_timestamp(entry.issued_at),
      expires_at = check_timestamp(entry.expires_at),
    }
  end
  return log
end

local text = redis.pcall('GET', log_key)
local is_valid, stored = pcall(decode_log, text or '{}')
if not is_valid then
  stored = {}
end

local merged = {}
for id, entry in pairs(stored) do
  merged[id] = entry
end
for id, command in pairs(reported) do
  local entry = stored[id]
  local is_newer = not entry or command.issued_at > entry.issued_at
    or (command.issued_at == entry.issued_at and entry.forced and not command.forced)
  local needs_renewal = entry and entry.forced and command.issued_at == entry.issued_at
    and entry.expires_at < now + FORCE_TTL - HOUR / 2
  if is_newer or needs_renewal then
    command.expires_at = command.forced and now + FORCE_TTL or command.issued_at + RESET_TTL
    merged[id] = command
  end
end

-- Beyond MAX_ENTRIES, resets are dropped before forces, and older entries before newer ones.
local ids = {}
for id, entry in pairs(merged) do
  if entry.expires_at > now then
    table.insert(ids, id)
  end
end
table.sort(ids, function(left_id, right_id)
  local left, right = merged[left_id], merged[right_id]
  if left.forced ~= right.forced then
    return left.forced
  end
  return left.issued_at > right.issued_at or (left.issued_at == right.issued_at and left_id < right_id)
end)

local log, entries, is_changed = {}, {}, not is_valid
for index = 1, math.min(#ids, MAX_ENTRIES) do
  local id = ids[index]
  local entry = merged[id]
  local is_updated = entry ~= stored[id]
  log[id], is_changed = entry, is_changed or is_updated
  entries[index] = { id, entry.forced and 1 or 0, entry.issued_at, is_updated and 1 or 0 }
end
for id in pairs(stored) do
  is_changed = is_changed or not log[id]
end

if is_changed and #entries == 0 then
  text = nil
  redis.call('DEL', log_key)
elseif is_changed then
  text = cjson.encode(log)
  redis.call('SET', log_key, text)
end
return { redis.sha1hex(text or ''), entries }
