-- Checks that the server accepts writes, and removes expired entries from the index. Returns the
-- epoch, a token that changes when the namespace loses its data, and the digest of the command log.
local epoch_key, index_key, log_key, new_epoch = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local time = redis.call('TIME')

local epoch, index_type = redis.pcall('GET', epoch_key), redis.call('TYPE', index_key).ok
local is_index_valid = index_type == 'zset' or index_type == 'none'
if not is_index_valid or type(epoch) ~= 'string' or not epoch:match('^%x+$') then
  epoch = new_epoch
end
-- This must be the first write, because a server that is out of memory rejects only a script's first write.
redis.call('SET', epoch_key, epoch, 'PX', 60000)
if is_index_valid then
  redis.call('ZREMRANGEBYSCORE', index_key, '-inf', time[1] * 1000)
else
  redis.call('DEL', index_key)
end
local log = redis.pcall('GET', log_key)
return { epoch, redis.sha1hex(type(log) == 'string' and log or '') }
