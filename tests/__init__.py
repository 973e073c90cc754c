"""The tests. Their folders mirror the packages of src/bistable."""
