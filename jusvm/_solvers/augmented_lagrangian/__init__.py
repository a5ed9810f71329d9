"""Linear primal problems: the USVMs and the linear fuzzy SVMs."""
