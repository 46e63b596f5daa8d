"""`vmap`: a function is traced for one row, and each of its nodes is recorded again for all rows at once."""
