"""First, cells: from bytes to columns of numbers, dates and text."""
