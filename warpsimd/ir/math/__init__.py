"""The math functions, negation and `abs`, written in simpler ops. That is both their meaning and their code."""
