"""Ends any peer's process that looks up or connects to a host other than this machine.

It exits rather than raises, because the peers catch errors and carry on. An audit hook would be
simpler, but would add to the CPU time under measurement.
"""

import os
import socket

LOOPBACK = ("127.0.0.1", b"127.0.0.1")


def require_loopback(host):
    if host not in LOOPBACK:
        os.write(2, f"A peer tried to reach {host!r}; only 127.0.0.1 is allowed.\n".encode())
        os._exit(70)


def guarded_lookup(lookup):
    def getaddrinfo(host, *rest, **options):
        require_loopback(host)
        return lookup(host, *rest, **options)

    return getaddrinfo


def guarded_connect(method):
    def connect(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            require_loopback(address[0])
        return method(self, address)

    return connect


socket.getaddrinfo = guarded_lookup(socket.getaddrinfo)
socket.socket.connect = guarded_connect(socket.socket.connect)
socket.socket.connect_ex = guarded_connect(socket.socket.connect_ex)
