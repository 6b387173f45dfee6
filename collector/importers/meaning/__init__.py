"""Second, meaning: what each column measures, and in what unit."""
