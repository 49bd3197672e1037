"""Reverse-mode differentiation of a traced function. `launch/backward/` maps the result over arrays."""
