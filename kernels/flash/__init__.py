"""Attention by the FlashAttention algorithm, which never stores the scores."""
