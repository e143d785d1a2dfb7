"""A first run that needs no key, server or download."""
