"""Export, the model card, the MLflow model, prediction and evaluation.

`prediction` and its imports keep Python 3.12 syntax, because the GPU tests run them.
"""
