"""An Ethernet switch that holds each frame back:  python switch.py MILLISECONDS PORT...

It stands in for `tc netem`, which many kernels lack. The host on the n-th port, counted from 1, has
an address that ends in the byte n.
"""

import os
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

ALL_PROTOCOLS, SOL_PACKET, PACKET_VNET_HDR, SO_RCVBUFFORCE = 3, 263, 15, 33
ADDRESS = slice(10, 16)  # the receiver's, after the header that PACKET_VNET_HDR adds


def attach(port: str) -> socket.socket:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
    link.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)  # so that TCP's large frames pass whole
    link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    link.bind((port, ALL_PROTOCOLS))
    link.setblocking(False)
    return link


def main(milliseconds: str, *ports: str) -> None:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # busy ranks must add no delay
    links, delay = [*map(attach, ports)], float(milliseconds) / 1000
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    print("ready", flush=True)
    while True:
        patience = max(held[0][0] - time.monotonic(), 0) if held else None
        for link in select.select(links, [], [], patience)[0]:
            frame = link.recv(1 << 17)
            first, *_, last = frame[ADDRESS]
            for target in links if first & 1 else [links[last - 1]]:  # odd is for everyone
                if target is not link:
                    held.append((time.monotonic() + delay, target, frame))
        while held and held[0][0] <= time.monotonic():
            _, target, frame = held.popleft()
            with suppress(OSError):  # a full queue drops it, as a real one does
                target.send(frame)


if __name__ == "__main__":
    main(*sys.argv[1:])
