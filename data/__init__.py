"""Datasets, splits, caching, augmentation and downloads."""
