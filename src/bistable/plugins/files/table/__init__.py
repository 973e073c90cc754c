"""Reading tables as people save them: finding the header, parsing numbers, and making inputs."""
