"""What a model is written with: graph variables, penalties and the subproblem."""
