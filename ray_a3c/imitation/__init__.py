"""Starting a run from demonstrations."""
