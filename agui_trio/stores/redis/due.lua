-- Changes the index of due threads, and reads from it. KEYS: the index, and the time of its last
-- change. ARGV: each reminder's delay or null as JSON, then how many due ones to skip and to give.

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local changes = cjson.decode(ARGV[1])

local stepped_back = (redis.call('GET', KEYS[2]) or 0) - now > 1000000
if stepped_back then redis.call('ZUNIONSTORE', KEYS[1], 1, KEYS[1], 'WEIGHTS', 0) end
if stepped_back or next(changes) then redis.call('SET', KEYS[2], now) end

for reminder, delay in pairs(changes) do
  if delay == cjson.null then
    redis.call('ZREM', KEYS[1], reminder)
  else
    redis.call('ZADD', KEYS[1], now + delay, reminder)
  end
end
return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', ARGV[2], ARGV[3])
