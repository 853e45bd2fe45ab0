def command() -> None:
    """Time `cpushare grpc` beside the same calls in process."""
    from benchmarks.solvers import grpc

    print(*grpc.run(), sep="\n")
