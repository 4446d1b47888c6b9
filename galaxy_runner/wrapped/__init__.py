"""Jobs of wrapped runners, without Galaxy's code: their sizes, their records and their run times."""
