"""Backbones, algorithms, discrepancies, training and evaluation."""
