-- KEYS: the hash of marks, and the command's key.
-- ARGV: the lock's name, the token, and the command.
local name, token = ARGV[1], ARGV[2]

-- Lua's numbers are exact only up to 2^53, and its order of strings follows
-- the server's locale, so tokens are compared digit by digit.
---@param a string
---@param b string
---@return boolean
local function below(a, b)
  if #a ~= #b then return #a < #b end
  for i = 1, #a do
    if a:byte(i) ~= b:byte(i) then return a:byte(i) < b:byte(i) end
  end
  return false
end

local mark = redis.call('HGET', KEYS[1], name)
local highest = mark and mark:match('^1:([1-9]%d*)$')
if mark and not highest then return redis.error_reply('DLOCKFORMAT unknown') end
if highest and below(token, highest) then return redis.error_reply('DLOCKSTALE ' .. highest) end
if highest ~= token then redis.call('HSET', KEYS[1], name, '1:' .. token) end
return redis.pcall(unpack(ARGV, 3))
