"""One file for each paper. `model.py` holds the base class, and `fronts.py` the functions."""
