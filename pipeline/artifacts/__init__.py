"""Every stored file that two stages share, each with one reader and one writer."""
