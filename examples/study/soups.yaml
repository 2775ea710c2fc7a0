dataset: PACS
backbone: resnet18.tv_in1k
image_size: 96
seed: [31, 32]
trials: 2
prune: false
steps: 200
eval_every: 67
threads: 1
hyperparameters:
  batch_size: 8
  lr: {low: 4e-5, high: 8e-5}
  resnet_dropout: 0
