"""Exchanges a second that a PostgreSQL journal takes from several writers: python -m bench.writers

Each process commits groups of eight small chats as fast as it can, as a busy proxy's writer does. At the size limit,
the first one also prunes. It starts a PostgreSQL of its own, without fsync.
"""

import contextlib
import multiprocessing
import os
import time

from samestream.core.record import Record, new_id
from samestream.journal.deleting import Retention
from samestream.journal.opening import open_store
from tests.support.postgres import Cluster, find_binaries

SECONDS = 5
GROUP = 8
LIMIT = 300_000_000  # bytes


def packed(store, size):
    request = {"model": "m", "messages": [{"role": "user", "content": os.urandom(size).hex()}]}
    response = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}
    record = Record(
        new_id(), started=time.time(), fingerprint=new_id(), request=request, sent=request, response=response
    )
    return store.packer.pack(record, linked=record)


def write(url, begin, retention):
    """Returns how many it wrote, and its slowest commit in seconds."""
    store = open_store(url)
    store.database.size()
    time.sleep(max(begin - time.time(), 0))
    count = slowest = 0
    while (began := time.time()) < begin + SECONDS:
        count += store.write([packed(store, 500) for _ in range(GROUP)])
        if retention:
            retention.prune(store)
        slowest = max(slowest, time.time() - began)
    return count, slowest


def measure(url, name, retention):
    for writers in (1, 3, 10):
        begin = time.time() + 2
        with multiprocessing.Pool(writers) as pool:
            results = pool.starmap(write, [(url, begin, None if at else retention) for at in range(writers)], 1)
        rate = sum(count for count, _ in results) / SECONDS
        slowest = max(seconds for _, seconds in results)
        print(f"{name:12} {writers:2} writers  {rate:6.0f} a second, slowest commit {slowest * 1000:.0f} ms")


def main():
    with contextlib.closing(Cluster(find_binaries())) as cluster:
        url = cluster.new_database()
        with contextlib.closing(open_store(url, create=True)) as store:
            measure(url, "empty", None)
            while store.database.size() < LIMIT:
                store.write([packed(store, 2000) for _ in range(1000)])
        measure(url, "at the limit", Retention(max_size=LIMIT))


if __name__ == "__main__":
    main()
