"""A sweep's directory: its stored schema, manifest, records, weights and lease."""
