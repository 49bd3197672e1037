"""The math functions, negation and `abs`, written in simpler ops. That is their meaning and their code."""
