"""Planning and launching the jobs of a sweep."""
