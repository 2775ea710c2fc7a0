from dgtune.execution.resources import ResourceRequest, choose_request, has_capacity
from dgtune.models.config import TrainingConfig
from dgtune.search.executor import ResourceOptions

GPU_NODE = {"CPU": 8, "GPU": 1}


def test_each_backbone_gets_its_own_request():
    configs = TrainingConfig("resnet50", threads=2), TrainingConfig("cnn", threads=2), TrainingConfig("mlp")
    requests = [str(choose_request(ResourceOptions(), config, [GPU_NODE])) for config in configs]
    assert requests == ["2 CPU and 1 GPU", "2 CPU and 0.25 GPU", "1 CPU and 0.125 GPU"]


def test_a_request_is_kept_when_no_node_fits_it_yet():
    training = TrainingConfig("resnet50", threads=2)
    assert choose_request(ResourceOptions(gpus_per_trial=1), training, [{"CPU": 1}]) == ResourceRequest(2, 1)
    assert choose_request(ResourceOptions(), training, [{}]) == ResourceRequest(2, 0)


def test_a_share_does_not_span_two_gpus():
    assert ResourceRequest(1, 0.6).count_slots([{"CPU": 8, "GPU": 3}]) == 3


def test_mixed_requests_share_the_capacity_and_a_scalable_cluster_gets_extra_demand():
    half, eighth = ResourceRequest(1, 0.5), ResourceRequest(1, 0.125)
    assert has_capacity([half, *[eighth] * 3], [GPU_NODE], can_scale=False)
    assert not has_capacity([half, *[eighth] * 4], [GPU_NODE], can_scale=False)
    assert [has_capacity([half] * count, [GPU_NODE], can_scale=True) for count in (2, 3)] == [True, False]
    assert [has_capacity([half] * count, [], can_scale=True) for count in (0, 1)] == [True, False]
