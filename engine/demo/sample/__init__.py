"""The ferries of a made-up archipelago: tables, a handbook, and question and SQL pairs."""
