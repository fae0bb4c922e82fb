-- Runs a batch of operations, and replies with a line for each.
--
-- KEYS: the token counter, then each operation's lock key, queue and records.
-- ARGV: the caller's channel and the layout, then each operation's kind,
--       ticket id, milliseconds and text.
--
-- A lone exclusive holder is kept whole in its lock key, and is served here.
-- Everything else goes to the functions of queue.lua.

-- A write that changes nothing, so that a replica refuses the whole batch
-- rather than answer from stale data.
redis.call('PERSIST', KEYS[1])

local contended
local function slowly(k, a)
  contended = contended or queue_functions()
  local ok, reply = pcall(contended, KEYS[k], KEYS[k + 1], KEYS[k + 2], ARGV[a], ARGV[a + 1], tonumber(ARGV[a + 2]), ARGV[a + 3])
  if ok then return reply end
  return 'E\t' .. string.gsub(type(reply) == 'table' and reply.err or reply, '%c', ' ')
end

local replies, a = {}, 3
for k = 2, #KEYS, 3 do
  local key, kind, reply = KEYS[k], ARGV[a], nil
  if not redisson and (kind == 'J0' or kind == 'T0') then
    if redis.call('EXISTS', key, KEYS[k + 1]) == 0 then
      reply = next_token()
      redis.call('SET', key, MARK .. ARGV[a + 1] .. ':' .. reply .. ':' .. ARGV[a + 3], 'PX', ARGV[a + 2])
    end
  elseif not redisson and (kind == 'L' or kind == 'R') then
    local value, mine = redis.pcall('GET', key), MARK .. ARGV[a + 1] .. ':'
    if type(value) == 'string' and string.sub(value, 1, #mine) == mine then
      if kind == 'L' then
        redis.call('DEL', key)
        reply = ''
      else
        redis.call('PEXPIRE', key, ARGV[a + 2])
        reply = string.match(value, '%d+', #mine)
      end
    end
  end
  replies[#replies + 1] = reply or slowly(k, a)
  a = a + 4
end

if last_token then redis.call('SET', KEYS[1], digits(last_token)) end
return table.concat(replies, '\n')
