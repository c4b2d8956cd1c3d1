"""Connects to HOST PORT, waits for a greeting, answers it, and prints all that the server said."""

import socket
import sys

with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as client, client.makefile() as server:
    print(server.readline(), end="")
    client.sendall(b"hello")
    client.shutdown(socket.SHUT_WR)
    print(server.read())
