"""Synchronization of the records to MLflow, the model registry and the local UI server."""
