"""Seeded random programs, which every backend must run with the bits that plain Python gives."""
