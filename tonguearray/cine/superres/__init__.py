"""The solver behind `reconstruct`: plain arrays on grids, with no datasets or tasks."""
