"""`shardline predict`: any number of files, in chunks that a Beam job shares out and an interruption keeps."""
