"""Load a course, run an answer, judge it, and keep the learner's hints and progress."""
