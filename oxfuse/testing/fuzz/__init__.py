"""Random graphs. A recipe is a list of moves with a seed each; Hypothesis draws and shrinks recipes."""
