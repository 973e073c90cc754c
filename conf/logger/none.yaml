mode: disabled  # the run folder alone
