"""Clusters, TPUs and this machine's memory."""
