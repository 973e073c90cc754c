"""What an evaluation measures of a solver: losses, gaps, stability and learned weights."""
