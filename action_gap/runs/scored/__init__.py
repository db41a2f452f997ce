"""Writing a user's table with the columns of `predict`: into a copy of their own file, or into a new one."""
