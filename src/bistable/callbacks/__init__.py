"""Lightning callbacks: evaluation, and all that a job writes."""
