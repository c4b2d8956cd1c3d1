"""Sends HOST PORT datagrams of the size of QUIC's first, each from a new socket, and prints how many were rejected."""

import socket
import sys

address = (socket.gethostbyname(sys.argv[1]), int(sys.argv[2]))
rejected = 0
for _ in range(20):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(30)
        client.connect(address)
        client.send(b"\xc0\x00\x00\x00\x01".ljust(1200, b"\x00"))
        try:
            client.recv(1500)
        except ConnectionRefusedError:
            rejected += 1
print(rejected, "of 20 rejected")
