"""Works out what a database is about: its tables, their keys and the things that they describe."""
