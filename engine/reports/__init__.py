"""Reports on stored runs: scores, comparisons, and exports in upstream's formats."""
