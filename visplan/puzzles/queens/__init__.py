"""Queens: one in each row, column and colour region, and no two touching."""
