"""One trial through the installed command, beside the peers."""

import peers
from measuring import BenchmarkConfig, TrialCost, print_row, time_command, write_sweep_file
from steps import create_digits_spec, create_pacs_spec, format_matmul_fraction

from dgtune.store.sweep import open_sweep


def measure_dgtune_cost(
    config: BenchmarkConfig, name: str, long_step_count: int, last: int, **settings: object
) -> TrialCost:
    """After the first step's checkpoint, a long and a short stretch give the cost of a step and of a checkpoint."""
    out, steps = config.temporary_directory / name, long_step_count + last
    wall_seconds = time_command(
        "run",
        write_sweep_file(
            out, protocol="paper", trials=1, steps=steps, eval_every=long_step_count, test_domain=2, **settings
        ),
    )
    _, long, short = (item.seconds for item in open_sweep(out).get_all_records()[0].events)
    step = (long - short) / (long_step_count - 1 - last)
    checkpoint = short - last * step
    return TrialCost(wall_seconds - steps * step - 3 * checkpoint, step, checkpoint)


def benchmark_cnn(config: BenchmarkConfig) -> None:
    dgtune_cost = measure_dgtune_cost(config, "cnn", 300, 1, dataset="ColoredMNIST", data_dir=config.data_dir)
    print_row(
        "ColoredMNIST CNN, dgtune",
        f"{dgtune_cost}; {format_matmul_fraction(create_digits_spec(config), dgtune_cost.step)}",
    )
    for name, checkout in ("DomainBed", config.domainbed), ("the paper's code", config.paper):
        if checkout:
            peer_cost = peers.measure_trial_cost(checkout, config.data_dir, "ColoredMNIST", 40)
            full_ratio = peer_cost.get_total_seconds() / dgtune_cost.get_total_seconds()
            short_ratio = peer_cost.get_total_seconds(100, 1) / dgtune_cost.get_total_seconds(100, 1)
            ratios = f"{full_ratio:.2f}x for a whole trial (extrapolated)"
            short = f"{short_ratio:.2f}x for 100 steps and one checkpoint"
            print_row(f"ColoredMNIST CNN, {name}", f"{peer_cost}; dgtune is {ratios}, {short}")


def benchmark_resnet(config: BenchmarkConfig) -> None:
    assert config.domainbed, "needs --domainbed"
    dgtune_cost = measure_dgtune_cost(config, "resnet", 8, 1, dataset="PACS", data_dir=config.sample_dir).step
    peer_cost = peers.measure_trial_cost(config.domainbed, config.sample_dir, "PACS", 3).step
    share = format_matmul_fraction(create_pacs_spec(config), dgtune_cost)
    print_row(
        "PACS ResNet-50 step, with data loading",
        f"{peer_cost / dgtune_cost:.2f}x DomainBed ({dgtune_cost:.2f} s against {peer_cost:.2f} s); {share}",
    )
