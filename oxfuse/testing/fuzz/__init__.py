"""Random graphs. They are made from recipes, which are numbered, or drawn and shrunk by Hypothesis."""
