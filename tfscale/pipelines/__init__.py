"""One module or package for each command, and the job spec that selects one of them."""
