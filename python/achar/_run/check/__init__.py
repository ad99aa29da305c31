"""`python -m achar check`: shows that a script resumes exactly, or names what does not."""
