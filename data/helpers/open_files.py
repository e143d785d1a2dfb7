"""Raises the limit on open files, since each request in flight needs a socket."""

import sys

_RESERVED = 256  # for databases, caches and the store


def sockets_allowed(wanted: int) -> int:
    """Raise this process's limit on open files towards `wanted` sockets, and say how many fit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    # Ask for twice as many, to leave room for a second model such as a judge.
    target = 2 * wanted + _RESERVED if hard == resource.RLIM_INFINITY else min(2 * wanted + _RESERVED, hard)
    while target > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
            soft = target
        except (ValueError, OSError):  # macOS allows less than its hard limit says
            target = target * 3 // 4
    return min(wanted, max(soft - _RESERVED, soft // 2))
