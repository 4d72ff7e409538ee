-- Runs a batch of jobs. ARGV: the prefix, the lease's length, the size of a piece, the jobs as
-- JSON, and the bytes that they refer to. KEYS are there for a cluster to route by.
-- A job may be sent again after a lost reply, so each is safe to repeat.

local piece_bytes = tonumber(ARGV[3])

local function bytes(place) return ARGV[5]:sub(place[1], place[1] + place[2] - 1) end

-- The reply is JSON, followed by the values that it refers to by their number.
local reply, replied_bytes = { '' }, 0
local function attach(value)
  table.insert(reply, value)
  replied_bytes = replied_bytes + #value
  return #reply - 1
end

local function find(list, wanted)
  for index, item in ipairs(list or {}) do
    if item == wanted then return index end
  end
end

local actions = {}

function actions.claim(t, job)
  if t.token and t.token ~= job.token then return head(t) end
  local facts = t.facts
  if not t.token then
    if length(t) == 0 then
      facts.epoch, facts.agent_id, facts.name = facts.epoch or job.token, job.agent_id, job.name
      facts.archived, facts.created_at, facts.updated_at = 0, digits(now), digits(now)
    elseif job.run_id ~= '' then
      touch(t)
    end
    t.token, facts.token, facts.run_id, facts.mail = job.token, job.token, job.run_id, nil
  end
  schedule(t, job.token, lease_length)
  save(t)
  if facts.watched then announce(t) end
  return head(t)
end

local function count_for_thread(t, counts)
  for name, amount in pairs(counts) do
    redis.call('HINCRBY', t.counts, name, string.format('%.0f', amount))
  end
end

local function count_for_owner(t, counts, hour)
  for name, amount in pairs(counts) do
    amount = string.format('%.0f', amount)
    if redis.call('HINCRBY', t.home .. 'totals', hour .. ':' .. name, amount) == amount + 0 then
      redis.call('ZADD', t.home .. 'hours', hour, hour .. ':' .. name)
    end
  end
end

-- Returns whether the thread's facts have changed.
local function add_extras(t, job)
  local facts, changed = t.facts, false
  if job.counts then
    count_for_thread(t, job.counts)
    count_for_owner(t, job.counts, math.floor(now / 3600000000))
  end
  for _, part in ipairs(job.parts) do
    local command = 'HSETNX'
    if part.kind == 'checkpoint' then
      command, facts.checkpoint_at, changed = 'HSET', job.position, true
    end
    redis.call(command, t.parts, part.kind .. ':' .. part.name, bytes(part.data))
    if part.kind == 'attachment' then redis.call('ZADD', t.attached, 0, part.name .. ':' .. t.id) end
  end
  for _, name in ipairs(job.taken) do
    local index = find(facts.letters, name)
    if index then
      redis.call('HDEL', t.parts, 'letter:' .. name)
      table.remove(facts.letters, index)
      if #facts.letters == 0 then facts.letters = nil end
      changed = true
    end
  end
  return changed
end

function actions.append(t, job)
  local stored = length(t)
  if stored >= job.position then
    return redis.call('XRANGE', t.log, job.position, job.position)[1][2][2] == job.nonce
  end
  if t.token ~= job.token or stored ~= job.position - 1 then return false end
  local changed = add_extras(t, job)
  redis.call('XADD', t.log, job.position, 'nonce', job.nonce, 'data', bytes(job.data))
  if stored == 0 then
    redis.call('PERSIST', t.key)
    redis.call('PERSIST', t.parts)
    enlist(t)
  end
  if t.facts.watched then announce(t) end
  if job.release then free(t) elseif changed then save(t) end
  return true
end

function actions.release(t, job)
  if t.token == job.token then
    if t.facts.watched then announce(t) end
    free(t, job.due_in)
  elseif t.facts.reason == job.token then
    remind(t, job.token, math.max(0, t.facts.due_at - now))
  end
  return true
end

local NO_THREAD, STORED, NO_ROOM = 0, 1, 2

function actions.send(t, job)
  local facts = t.facts
  if not t.token and length(t) == 0 then return NO_THREAD end
  -- The letter may have been taken between a lost reply and this repeat.
  local sent = t.home .. 'sent:' .. job.nonce
  if find(facts.letters, job.name) or redis.call('EXISTS', sent) == 1 then return STORED end
  facts.letters = facts.letters or {}
  if #facts.letters >= job.room then return NO_ROOM end
  redis.call('SET', sent, 1, 'EX', 30)
  redis.call('HSET', t.parts, 'letter:' .. job.name, bytes(job.data))
  table.insert(facts.letters, job.name)
  facts.mail = (facts.mail or 0) + 1
  if not facts.reason then schedule(t, job.nonce, lease_length) end
  save(t)
  announce(t)
  return STORED
end

function actions.read(t, job)
  if replied_bytes >= piece_bytes then return false end
  local facts, stop = t.facts, length(t)
  local start = facts.epoch == job.epoch and job.length <= stop and job.length or 0
  local checkpoint = false
  if job.skip and (facts.checkpoint_at or 0) > start then
    start, checkpoint = facts.checkpoint_at, attach(redis.call('HGET', t.parts, 'checkpoint:'))
  end
  local first, position, limit = #reply, start, replied_bytes + piece_bytes
  -- One at a time, since any of them may be huge.
  while position < stop and replied_bytes < limit do
    position = position + 1
    attach(redis.call('XRANGE', t.log, position, position)[1][2][4])
  end
  return { head(t), start, checkpoint, first, #reply }
end

function actions.head(t, job)
  if job.watch and not t.facts.watched then
    t.facts.watched = true
    save(t)
  end
  return head(t)
end

function actions.renew(t, job)
  if t.token ~= job.token then return false end
  schedule(t, job.token, lease_length)
  save(t)
  return true
end

-- Whether the thread is unattended for that reason. Without one, puts it in the index.
function actions.check(t, job)
  local reason = job.reason or t.facts.reason
  if not reason then return false end
  local delay = reason == t.facts.reason and math.max(0, t.facts.due_at - now)
  local is_due = delay == 0 and length(t) > 0
  if delay == 0 and not is_due then delay = false end
  if not (is_due and job.reason) then remind(t, reason, delay) end
  return is_due
end

function actions.part(t, job)
  local value = redis.call('HGET', t.parts, job.name)
  return value and attach(value)
end

function actions.thread_with(t, job)
  local below, from = '(' .. job.name .. ';', '[' .. job.name .. ':'
  local found = redis.call('ZREVRANGEBYLEX', t.attached, below, from, 'LIMIT', 0, 1)[1]
  return found and { found:match('[^:]*$') } or false
end
function actions.parts(t) return redis.call('HKEYS', t.parts) end

function actions.thread_totals(t) return redis.call('HGETALL', t.counts) end

function actions.owner_totals(t, job)
  local sums = {}
  for _, field in ipairs(redis.call('ZRANGEBYSCORE', t.home .. 'hours', job.hour, '+inf')) do
    local name = field:match('[^:]*$')
    sums[name] = (sums[name] or 0) + redis.call('HGET', t.home .. 'totals', field)
  end
  for name, sum in pairs(sums) do sums[name] = digits(sum) end
  return sums
end

function actions.hourly_totals(t) return redis.call('HGETALL', t.home .. 'totals') end

function actions.add_totals(t, job)
  local is_new = redis.call('SET', t.home .. 'sent:' .. job.nonce, 1, 'EX', 30, 'NX')
  if is_new then count_for_owner(t, job.counts, job.hour) end
  return true
end

function actions.listing(t) return length(t) > 0 and listing(t) end

function actions.restore(t, job)
  if length(t) == 0 then return false end
  local facts = t.facts
  redis.call('HSET', t.parts, 'metadata', job.metadata)
  unlist(t)
  facts.name, facts.archived = job.name, job.archived
  facts.created_at, facts.updated_at = digits(job.created_at), digits(job.updated_at)
  enlist(t)
  save(t)
  redis.call('DEL', t.counts)
  count_for_thread(t, job.totals)
  return true
end

function actions.page(t, job)
  local rows, start = {}, shelf(job.archived, job.agent_id)
  local below = '(' .. start .. digits(job.below[1]) .. ':' .. job.below[2]
  local found = redis.call('ZREVRANGEBYLEX', t.list, below, '[' .. start, 'LIMIT', 0, job.count)
  for _, member in ipairs(found) do
    local listed = load(t.owner, member:match('[^:]*$'))
    if listed.facts.epoch then table.insert(rows, listing(listed)) end
  end
  return rows
end

function actions.update(t, job)
  if length(t) == 0 then return false end
  if job.metadata then redis.call('HSET', t.parts, 'metadata', job.metadata) end
  t.facts.name = job.name or t.facts.name
  touch(t, job.archived)
  save(t)
  return listing(t)
end

function actions.remove(t, job)
  local facts = t.facts
  if job.before and (t.token or not facts.epoch or facts.updated_at - job.before >= 0) then
    return false
  end
  local existed = length(t) > 0
  remove(t)
  if t.token or facts.watched then announce(t) end
  return existed
end

local function perform(job)
  for name, value in pairs(job) do
    if value == cjson.null then job[name] = nil end
  end
  return actions[job.action](load(job.key[1], job.key[2]), job)
end

local outcomes = {}
for index, job in ipairs(cjson.decode(ARGV[4])) do
  local ok, outcome = pcall(perform, job)
  if not ok then outcome = type(outcome) == 'table' and outcome.err or outcome end
  outcomes[index] = { ok, outcome }
  now = now + 1 -- keeps the batch's order in listings
end
reply[1] = cjson.encode({ outcomes, reminders })
return reply
