from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SolveRequest(_message.Message):
    __slots__ = ("problems",)
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[Problem]
    def __init__(self, problems: _Optional[_Iterable[_Union[Problem, _Mapping]]] = ...) -> None: ...

class SolveResponse(_message.Message):
    __slots__ = ("solutions",)
    SOLUTIONS_FIELD_NUMBER: _ClassVar[int]
    solutions: _containers.RepeatedCompositeFieldContainer[Solution]
    def __init__(self, solutions: _Optional[_Iterable[_Union[Solution, _Mapping]]] = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("capacity", "jobs", "id")
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    capacity: float
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    id: str
    def __init__(self, capacity: _Optional[float] = ..., jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., id: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("request", "alpha", "beta", "weight", "utility", "shape", "points", "share", "name")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    UTILITY_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    request: float
    alpha: float
    beta: float
    weight: float
    utility: str
    shape: float
    points: _containers.RepeatedCompositeFieldContainer[Point]
    share: float
    name: str
    def __init__(self, request: _Optional[float] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., weight: _Optional[float] = ..., utility: _Optional[str] = ..., shape: _Optional[float] = ..., points: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., share: _Optional[float] = ..., name: _Optional[str] = ...) -> None: ...

class Point(_message.Message):
    __slots__ = ("share", "throughput")
    SHARE_FIELD_NUMBER: _ClassVar[int]
    THROUGHPUT_FIELD_NUMBER: _ClassVar[int]
    share: float
    throughput: float
    def __init__(self, share: _Optional[float] = ..., throughput: _Optional[float] = ...) -> None: ...

class Solution(_message.Message):
    __slots__ = ("status", "shares", "utility", "bound", "price", "error", "id")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATUS_UNSPECIFIED: _ClassVar[Solution.Status]
        OK: _ClassVar[Solution.Status]
        INFEASIBLE: _ClassVar[Solution.Status]
        UNPROVEN: _ClassVar[Solution.Status]
    STATUS_UNSPECIFIED: Solution.Status
    OK: Solution.Status
    INFEASIBLE: Solution.Status
    UNPROVEN: Solution.Status
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    UTILITY_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    PRICE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    status: Solution.Status
    shares: _containers.RepeatedScalarFieldContainer[float]
    utility: float
    bound: float
    price: float
    error: str
    id: str
    def __init__(self, status: _Optional[_Union[Solution.Status, str]] = ..., shares: _Optional[_Iterable[float]] = ..., utility: _Optional[float] = ..., bound: _Optional[float] = ..., price: _Optional[float] = ..., error: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class ProblemColumns(_message.Message):
    __slots__ = ("capacity", "job_count", "request", "alpha", "beta", "weight", "utility", "shape", "share")
    class Curve(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LOG: _ClassVar[ProblemColumns.Curve]
        QUADRATIC: _ClassVar[ProblemColumns.Curve]
        SIGMOID: _ClassVar[ProblemColumns.Curve]
        AMDAHL: _ClassVar[ProblemColumns.Curve]
    LOG: ProblemColumns.Curve
    QUADRATIC: ProblemColumns.Curve
    SIGMOID: ProblemColumns.Curve
    AMDAHL: ProblemColumns.Curve
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    JOB_COUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    UTILITY_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    capacity: _containers.RepeatedScalarFieldContainer[float]
    job_count: _containers.RepeatedScalarFieldContainer[int]
    request: _containers.RepeatedScalarFieldContainer[float]
    alpha: _containers.RepeatedScalarFieldContainer[float]
    beta: _containers.RepeatedScalarFieldContainer[float]
    weight: _containers.RepeatedScalarFieldContainer[float]
    utility: _containers.RepeatedScalarFieldContainer[ProblemColumns.Curve]
    shape: _containers.RepeatedScalarFieldContainer[float]
    share: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, capacity: _Optional[_Iterable[float]] = ..., job_count: _Optional[_Iterable[int]] = ..., request: _Optional[_Iterable[float]] = ..., alpha: _Optional[_Iterable[float]] = ..., beta: _Optional[_Iterable[float]] = ..., weight: _Optional[_Iterable[float]] = ..., utility: _Optional[_Iterable[_Union[ProblemColumns.Curve, str]]] = ..., shape: _Optional[_Iterable[float]] = ..., share: _Optional[_Iterable[float]] = ...) -> None: ...

class SolutionColumns(_message.Message):
    __slots__ = ("shares", "status", "utility", "bound", "price")
    SHARES_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    UTILITY_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    PRICE_FIELD_NUMBER: _ClassVar[int]
    shares: _containers.RepeatedScalarFieldContainer[float]
    status: _containers.RepeatedScalarFieldContainer[Solution.Status]
    utility: _containers.RepeatedScalarFieldContainer[float]
    bound: _containers.RepeatedScalarFieldContainer[float]
    price: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shares: _Optional[_Iterable[float]] = ..., status: _Optional[_Iterable[_Union[Solution.Status, str]]] = ..., utility: _Optional[_Iterable[float]] = ..., bound: _Optional[_Iterable[float]] = ..., price: _Optional[_Iterable[float]] = ...) -> None: ...
