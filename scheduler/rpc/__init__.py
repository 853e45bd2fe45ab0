"""The allocator as a gRPC service, for schedulers in other languages.

After changing allocator.proto, run this in the repository's root:

    python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. scheduler/rpc/allocator.proto
"""
