"""Disks, buckets and locks."""
