"""Takes and releases redis-py's Lock on "job", for each line of input."""
import sys

import redis

lock = redis.Redis(host="127.0.0.1", port=int(sys.argv[1])).lock("job", timeout=120)
print("ready", flush=True)
for line in sys.stdin:
    if line.strip() == "try":
        print(lock.acquire(blocking=False), flush=True)
        continue
    try:
        lock.release()
        print(True, flush=True)
    except redis.exceptions.LockError:
        print(False, flush=True)
