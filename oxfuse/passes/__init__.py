"""Rewrites that shrink a graph and change no bit."""
