"""Asks for /healthz every few milliseconds. Each line on stdin gets the longest wait since the last, in ms.

It is a process of its own, so that nothing the benchmark does can hold it up.
"""

import select
import socket
import sys
import time
from urllib.parse import urlsplit

address, longest = urlsplit(sys.argv[1]), 0
with socket.create_connection((address.hostname, address.port)) as connection:
    while True:
        began = time.perf_counter()
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: bench\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        longest = max(longest, time.perf_counter() - began)
        if select.select([sys.stdin], [], [], 0.004)[0]:
            if not sys.stdin.readline():
                break
            print(1000 * longest, flush=True)
            longest = 0
