"""A hundred more edited objectives that guided the solver's development."""

from benchmarks.development import set_1, set_2, set_3, set_4, set_5

CORPUS = set_1.CORPUS | set_2.CORPUS | set_3.CORPUS | set_4.CORPUS | set_5.CORPUS
