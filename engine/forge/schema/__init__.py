"""What a database is about: its tables, keys and the things they describe."""
