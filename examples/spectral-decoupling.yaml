plugin: spectral_decoupling.py
dataset: ColoredDigits
algorithm: [ERM, SpectralDecoupling]
trials: 3
steps: 200
eval_every: 50
hyperparameters:
  lr: {low: 1e-4, high: 3e-3}
  batch_size: [32, 64]
