# The run folder alone.
mode: disabled
