"""Arguments: servers, path. Obeys "lock" and "unlock", and echoes each when done."""

import sys

from kazoo.client import KazooClient


def main(servers: str, path: str) -> None:
    client = KazooClient(servers, timeout=60)
    client.start(timeout=60)
    lock = client.Lock(path, "python")
    for order in sys.stdin:
        if order == "lock\n":
            lock.acquire()
        else:
            lock.release()
        print(order, end="", flush=True)
    client.stop()


main(*sys.argv[1:])
