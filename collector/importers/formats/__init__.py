"""A module for each format, with `recognises` and `read`."""
