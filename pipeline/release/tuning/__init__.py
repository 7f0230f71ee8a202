"""`shardline tune`: a search for the settings that score best on val."""
