from tests.conftest import _own_cache_and_no_ambient_upstream, shared, upstream_dir

__all__ = ["_own_cache_and_no_ambient_upstream", "shared", "upstream_dir"]
