"""`vakra cache`"""

from typing import Annotated

from vakra_engine.cli.options import JsonOption, flag
from vakra_engine.cli.output import print_json, say
from vakra_engine.data.helpers.errors import VakraError


def command(
    prune: Annotated[
        bool, flag("Remove what killed runs left, and what is over the size bound.", "--prune")
    ] = False,
    max_size: Annotated[
        str | None, flag("Prune down to this size, such as 5GB. 0 removes everything.", "SIZE")
    ] = None,
    replies: Annotated[
        bool, flag("Remove the model replies, which cost money to get again.", "--prune-replies")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what the cache holds, and prune it. The least recently used entries go first.

    Only --prune-replies removes model replies. Pruning is safe during a run. VAKRA_CACHE sets the folder,
    and VAKRA_CACHE_SIZE the bound that runs keep to.

    Example:
      vakra cache
      vakra cache --max-size 5GB
    """
    from rich.filesize import decimal

    from vakra_engine.data.helpers import cache_size
    from vakra_engine.data.helpers.cache import cache_root

    root = cache_root()
    if root.exists() and not root.is_dir():
        raise VakraError(f"The cache {root} is not a folder.", "Set VAKRA_CACHE to a folder.")
    entries = cache_size.list_entries(root, cache_size.BOUNDED_KINDS)
    bound = cache_size.size_bound(root, sum(entry.size for entry in entries))
    keep = bound if max_size is None else cache_size.parse_size(max_size, "--max-size")
    prune = prune or max_size is not None
    freed = cache_size.remove_abandoned(root) + cache_size.prune(entries, keep) if prune else 0
    if replies:
        freed += cache_size.prune(cache_size.list_entries(root, ["replies"]), 0)

    kinds: dict[str, dict[str, int]] = {}
    for entry in cache_size.list_entries(root, cache_size.KINDS):
        totals = kinds.setdefault(entry.kind, {"entries": 0, "bytes": 0})
        totals["entries"] += 1
        totals["bytes"] += entry.size
    total = sum(totals["bytes"] for totals in kinds.values())
    bounded = total - kinds.get("replies", {"bytes": 0})["bytes"]
    if (prune and bounded > keep and not freed) or (replies and "replies" in kinds):
        raise VakraError(f"Cannot remove entries from {root}.", "Check that you may write there.")
    if as_json:
        print_json(
            {"folder": root, "bytes": total, "bound_bytes": bound, "freed_bytes": freed, "kinds": kinds}
        )
        return
    say(f"{root} holds {decimal(total)}.")
    for kind, totals in kinds.items():
        print(f"  {kind:<11} {decimal(totals['bytes']):>10} {totals['entries']:>9,} entries")
    print(f"Without model replies it is {decimal(bounded)}, and the bound is {decimal(bound)}.")
    if prune or replies:
        print(f"Freed {decimal(freed)}.")
