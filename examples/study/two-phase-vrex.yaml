dataset: ColoredMNIST
backbone: mlp
algorithm: VREx
search_space: two-phase
objective: invariance
seed: [11, 12, 13, 14, 15]
trials: 20
steps: 1000
