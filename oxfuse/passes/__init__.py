"""Every rewrite of a graph. None changes a bit."""
