"""Make every kind of notebook from a course's exercises and solutions."""
