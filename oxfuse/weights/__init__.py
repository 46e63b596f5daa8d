"""Where a constant's elements come from, and the packed forms that backends keep of them."""
