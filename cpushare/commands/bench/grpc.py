def command() -> None:
    """Time `cpushare grpc` beside allocator.solve in process."""
    from benchmarks import grpc

    print(*grpc.run(), sep="\n")
