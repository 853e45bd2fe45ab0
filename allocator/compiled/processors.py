"""Instruction sets for kernels that are compiled on one machine and run on another."""

import os

import llvmlite.binding
import numba

# LLVM's names, each with the features that it adds to the one before.
_LEVELS = {
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def levels() -> list[str]:
    """Those of this architecture, from the one that runs anywhere to the fastest."""
    return ["generic", *(_LEVELS if llvmlite.binding.get_process_triple().startswith("x86_64") else ())]


def best_level() -> str:
    """The fastest that this processor can run."""
    best, *others = levels()
    present = llvmlite.binding.get_host_cpu_features() if others else {}
    for level in others:
        if not all(present.get(feature) for feature in _LEVELS[level].split()):
            break
        best = level
    return best


def aim() -> None:
    """Follow CPUSHARE_KERNELS. Numba fixes its target when the first function is decorated."""
    if os.environ.get("CPUSHARE_KERNELS") == "portable":
        os.environ.setdefault("NUMBA_CPU_NAME", best_level())
        os.environ["NUMBA_CPU_FEATURES"] = ""  # or else the host's are added, and enter the cache's key
        numba.config.reload_config()
