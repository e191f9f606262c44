"""The built-in solver, "LOGDET"."""
