"""From what the user asks for to an experiment: grids, study files and the check of the set-up."""
