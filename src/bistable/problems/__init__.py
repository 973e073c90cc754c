"""Problems: the losses and the starting point."""
