"""Reading the results of runs: comparisons, plots and diagnostics."""
