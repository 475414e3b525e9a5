"""Grade a class on nbgrader: intake, execution, reports and LMS files."""
