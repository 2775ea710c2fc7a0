"""The script that the raylet runs for each worker. It asks the fork server for one, and exits when that one does."""

import json
import os
import socket
import sys

SOCKET_VARIABLE = "DGTUNE_FORK_SOCKET"

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET_VARIABLE])
        connection.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode() + b"\n")
        connection.recv(1)
