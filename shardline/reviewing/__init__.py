"""`shardline review`: a local page on which a root's labels are checked and corrected."""
