"""Kernels written in Python: an SSA for groups of lanes, and a language of whole arrays above it."""

from oxfuse.kernel.builder import KernelBuilder
from oxfuse.kernel.launching import launch
from oxfuse.kernel.program_builder import ProgramBuilder
from oxfuse.kernel.ssa import Kernel

__all__ = ["Kernel", "KernelBuilder", "ProgramBuilder", "launch"]
