"""Trace a whole training job: its processes, its signals and its report."""
