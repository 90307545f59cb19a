-- One replica's exchange: it is noted as alive, and each client's news is added to its totals.
--
-- KEYS: the sorted set of replicas, then a hash for each client.
-- ARGV: the replica's id, the seconds that a silent replica and an idle client are remembered,
--       then FIELDS values for each client.
-- Gives: how many replicas are alive, whether this one was new, then four totals for each client.
local FIELDS = 11
local me, replica_life, client_life = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function exact(number) return string.format('%.17g', number) end

redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', exact(now - replica_life))
local is_new = redis.call('ZADD', KEYS[1], exact(now), me)
redis.call('EXPIRE', KEYS[1], client_life)
local replicas, alive = redis.call('ZRANGE', KEYS[1], 0, -1), {}
for _, replica in ipairs(replicas) do alive['open:' .. replica] = true end
local totals = {}

for index = 2, #KEYS do
  local key, base = KEYS[index], 3 + (index - 2) * FIELDS
  local is_first, open = ARGV[base + 1] == '1', tonumber(ARGV[base + 2])
  local stored, elsewhere, fields = {}, 0, redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    local name, value = fields[i], tonumber(fields[i + 1])
    if name:sub(1, 5) ~= 'open:' then
      stored[name] = value
    elseif not alive[name] then
      redis.call('HDEL', key, name)
    elseif name ~= 'open:' .. me then
      elsewhere = elsewhere + value
    end
  end
  local elapsed, life = math.max(now - (stored.time or now), 0), client_life
  local function total(name, offset)
    local each_second = tonumber(ARGV[base + offset])
    -- A replica whose policy lacks this quota leaves it to those that have it.
    if each_second == 0 then return stored[name] or 0 end
    local spent = math.max((stored[name] or 0) - each_second * elapsed, 0) + ARGV[base + offset + 1]
    if is_first or not stored.time then spent = math.max(spent, tonumber(ARGV[base + offset + 2])) end
    life = math.max(life, spent / each_second)
    return math.max(spent, 0)
  end
  local requests, upload = exact(total('requests', 3)), exact(total('upload', 6))
  local tokens = exact(total('tokens', 9))
  redis.call('HSET', key, 'time', exact(now), 'requests', requests, 'upload', upload, 'tokens', tokens,
    'open:' .. me, open)
  redis.call('EXPIRE', key, math.ceil(math.min(life, 1e9)))
  totals[#totals + 1] = { requests, upload, tokens, elsewhere }
end
return { #replicas, is_new, totals }
