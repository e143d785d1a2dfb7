"""Records, suite readers and writers, and upstream's definitions."""
