"""Questions drawn from the data, with the SQL that answers them."""
