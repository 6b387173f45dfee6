"""Third, timing: the interval that each row covers, and the runs that the rows make."""
