"""For each finding, the changes that might mend it, likeliest first. None has been tried yet."""
