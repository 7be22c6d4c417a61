"""The clock, ids, chance, the terminal and debuggers."""
