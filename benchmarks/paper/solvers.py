"""Scores the solvers `clstm-paper`, `gd` and `gdm` as they ship: python -m benchmarks.paper.solvers"""

from allocator import scoring
from allocator.generating import generate
from allocator.solvers import solve_batch
from benchmarks.paper.tables import markdown

SOLVERS = ("clstm-paper", "gd", "gdm")
SETS = ("paper-quadratic", "paper-sigmoid", "node-sigmoid", "node-mixed", "cluster")
COUNTS = {10: 100, 100: 50}  # problems, by their jobs


def mean_gains(name: str, jobs: int) -> list[str]:
    problems = generate(name, COUNTS[jobs], jobs, seed=99)
    best = solve_batch(problems, "exact").utility
    answers = (solve_batch(problems, solver).utility for solver in SOLVERS)
    return [f"{scoring.gain(problems, utility, best).mean():.4f}" for utility in answers]


if __name__ == "__main__":
    header = ["Set", *(f"`{solver}`, {jobs} jobs" for jobs in COUNTS for solver in SOLVERS)]
    rows = [[name, *(gain for jobs in COUNTS for gain in mean_gains(name, jobs))] for name in SETS]
    print(markdown([header, *rows]))
