-- Adds counters to the sorted set that redis/blocked.py describes, and keeps that set small.
-- ARGV holds the time, the most members to keep, and then a score and a key for each counter.
local index, now, most = KEYS[1], ARGV[1], ARGV[2]

redis.call("ZADD", index, unpack(ARGV, 3))
redis.call("ZREMRANGEBYSCORE", index, "-inf", now)
redis.call("ZREMRANGEBYRANK", index, 0, -most - 1)
local latest = redis.call("ZRANGE", index, -1, -1, "WITHSCORES")[2]
return redis.call("PEXPIRE", index, string.format("%d", latest - now))
