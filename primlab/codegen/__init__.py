"""What the kernel generators of all engines share: formulas, algorithms and the loop planner."""
