# The VLCS table of Lyu et al. (2023), with three seeds for the error bars that it lacks.
protocol: paper
dataset: VLCS
algorithm: [Fish, IRM, GroupDRO, Mixup, CORAL, MMD, DANN, CDANN, MTL, VREx, RSC, SagNet]
test_domain: all
seed: [0, 1, 2]
