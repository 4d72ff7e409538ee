-- One thread's keys, and what every job does with them. jobs.lua follows, in the same script.

local prefix, lease_length = ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- For the index of due threads: how long from now to look at each, or false for never.
local reminders = {}

-- cjson would round a time to 14 digits.
local function digits(number) return string.format('%016.0f', number) end

local function length(t) return redis.call('XLEN', t.log) end

local function save(t)
  local json = cjson.encode(t.facts)
  if length(t) > 0 then return redis.call('SET', t.key, json) end
  -- Nothing lists a thread without entries, so nothing else would remove it.
  redis.call('SET', t.key, json, 'EX', t.facts.epoch and 86400 or 60)
  redis.call('EXPIRE', t.parts, 86400)
end

local function remind(t, reason, delay)
  reminders[t.owner .. ':' .. t.id .. ':' .. reason] = delay
end

-- `reason` is the lease's token or the letter's nonce. Without one, the thread is idle.
local function schedule(t, reason, delay)
  local facts = t.facts
  if facts.reason then remind(t, facts.reason, false) end
  facts.reason, facts.set_at, facts.due_at = reason, nil, nil
  if reason then
    facts.set_at, facts.due_at = digits(now), digits(now + delay)
    remind(t, reason, delay)
  end
end

-- Format 1 kept a hash under this key. Once it is a string, that format's script can only fail.
local function upgrade(t)
  local fields, old = redis.call('HGETALL', t.key), {}
  for index = 1, #fields, 2 do old[fields[index]] = fields[index + 1] end
  t.facts = {
    epoch = old.epoch, agent_id = old.agent_id, name = old.name, archived = tonumber(old.archived),
    created_at = digits(old.created_at), updated_at = digits(old.updated_at),
    token = old.token, run_id = old.run_id,
  }
  if old.token then schedule(t, old.token, math.max(0, old.expires_at - now)) end
  save(t)
end

local function load(owner, id)
  local home = prefix .. ':{owner:' .. owner .. '}:'
  local t = {
    owner = owner, id = id, home = home, list = home .. 'list', attached = home .. 'attached',
    key = home .. 'thread:' .. id, log = home .. 'log:' .. id,
    parts = home .. 'parts:' .. id, counts = home .. 'counts:' .. id,
  }
  local json = redis.pcall('GET', t.key)
  if type(json) == 'table' then upgrade(t) else t.facts = json and cjson.decode(json) or {} end
  local facts = t.facts
  if facts.reason and facts.set_at - now > 1000000 then -- the clock has stepped back
    schedule(t, facts.reason, facts.due_at - facts.set_at)
    save(t)
  end
  if facts.token and facts.due_at - now > 0 then t.token = facts.token end
  return t
end

local function head(t)
  local facts = t.facts
  local found = { facts.epoch or '', length(t), facts.letters or {} }
  if t.token then found[4], found[5], found[6] = t.token, facts.run_id, facts.mail or 0 end
  return found
end

local function listing(t)
  local facts = t.facts
  return {
    facts.updated_at, t.id, facts.agent_id, facts.name or cjson.null, facts.archived,
    facts.created_at, redis.call('HGET', t.parts, 'metadata') or cjson.null,
  }
end

local function announce(t) redis.call('PUBLISH', prefix .. ':news', t.owner .. ':' .. t.id) end

-- A thread is in the list twice, under its agent and under '*', so every filter is one range.
local function shelf(archived, agent_id) return archived .. ':' .. (agent_id or '*') .. ':' end
local function members(t)
  local facts = t.facts
  local place = facts.updated_at .. ':' .. t.id
  return shelf(facts.archived) .. place, shelf(facts.archived, facts.agent_id) .. place
end
local function unlist(t) redis.call('ZREM', t.list, members(t)) end
local function enlist(t)
  local under_all, under_agent = members(t)
  redis.call('ZADD', t.list, 0, under_all, 0, under_agent)
end

local function touch(t, archived)
  unlist(t)
  t.facts.updated_at, t.facts.archived = digits(now), archived or t.facts.archived
  enlist(t)
end

local function remove(t)
  if t.facts.epoch then unlist(t) end
  schedule(t)
  for _, field in ipairs(redis.call('HKEYS', t.parts)) do
    local digest = field:match('^attachment:(.*)')
    if digest then redis.call('ZREM', t.attached, digest .. ':' .. t.id) end
  end
  redis.call('UNLINK', t.key, t.log, t.parts, t.counts)
end

local function free(t, due_in)
  local facts = t.facts
  if length(t) == 0 and not facts.letters then return remove(t) end
  due_in = due_in or (facts.letters and lease_length)
  schedule(t, due_in and facts.token, due_in)
  facts.token, facts.run_id, facts.mail, facts.watched = nil, nil, nil, nil
  save(t)
end
