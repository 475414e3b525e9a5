"""Run a program again, judge its gradients, and search for a patch that can be proved."""
