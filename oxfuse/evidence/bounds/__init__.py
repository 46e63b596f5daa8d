"""Certified bounds, which docs/accuracy.md describes: one rule for each primitive, rounded outward."""

from oxfuse.evidence.bounds.arithmetic import ANY_ORDER, CONTRACT, REAL, Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.interpreter import enclose, evaluate_exactly

__all__ = ["ANY_ORDER", "CONTRACT", "REAL", "Arithmetic", "Enclosure", "enclose", "evaluate_exactly"]
