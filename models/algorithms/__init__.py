"""The built-in algorithms, one per module. Importing a module registers its algorithms."""

from importlib import import_module

from dgtune.models.algorithms.base import ALGORITHMS, Algorithm, Sizes, domain_losses, register_algorithm


def _import_algorithms(module_names: str) -> None:
    for module_name in module_names.split():
        import_module(f"{__name__}.{module_name}")


# ERM, then the twelve algorithms of Lyu et al. (2023) in the order of their tables.
_import_algorithms("erm fish irm group_dro mixup coral mmd dann cdann mtl vrex rsc sagnet")
PAPER_ALGORITHMS = tuple(ALGORITHMS)

_import_algorithms("sd ib_erm ib_irm rdm eqrm iga and_mask sand_mask fishr cad cond_cad mldg self_reg")
_import_algorithms("causirl_coral causirl_mmd")
# Plug-ins written for dgtune 0.1 may register these names.
ALGORITHMS.seal_built_ins(replaceable=tuple(name for name in ALGORITHMS if name not in PAPER_ALGORITHMS))

__all__ = ["ALGORITHMS", "PAPER_ALGORITHMS", "Algorithm", "Sizes", "domain_losses", "register_algorithm"]
