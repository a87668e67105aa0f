"""What lies in a cohort's folder, and the names under which a table may refer to it."""
