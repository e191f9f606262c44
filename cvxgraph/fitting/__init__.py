"""The one loop, its steps, and the `Fit` that it ends with."""
