"""A versioned suite of tasks that assigns one score to any training algorithm."""
