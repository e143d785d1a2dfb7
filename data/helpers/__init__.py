"""General helpers that know nothing of tasks or suites: errors, files, text, the cache, the event loop."""
