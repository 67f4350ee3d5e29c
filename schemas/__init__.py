"""Events, results, limits and errors."""
