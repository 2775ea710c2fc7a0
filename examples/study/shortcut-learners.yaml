dataset: ColoredMNIST
backbone: mlp
algorithm: [ERM, Fish, GroupDRO, Mixup, CORAL, MMD, DANN, CDANN, MTL, RSC, SagNet]
seed: [11, 12, 13, 14, 15]
search: random
prune: false
trials: 3
steps: 150
eval_every: 50
