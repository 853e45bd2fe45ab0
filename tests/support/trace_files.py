"""Small traces, made up for the tests, in the official formats."""

import io
import tarfile
from dataclasses import fields

import numpy as np

TASK_HEADER = "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem"
TASKS = """\
R2_1,1,j_b,1,Terminated,1100,1130,50,0.2
M1,2,j_a,1,Terminated,1000,1010,100,0.3
M1,3,j_b,1,Terminated,1100,1112,200,0.59
J3_1_2,1,j_a,1,Terminated,1001,1045,50,0.25
M2,1,j_a,1,Terminated,1000,1020,100,0.3
task_QUJD,1,j_c,6,Terminated,1200,1200,5,0.03
"""
MACHINES = "m_1,0,3,4,96,100,USING\nm_1,50,3,4,96,100,USING\nm_2,0,3,5,96,100,USING\n"


def a_task(name="M1", job="j_1", *, pods=1, status="Terminated", start=100, end=110, cpu=100, memory=0.3):
    return f"{name},{pods},{job},1,{status},{start},{end},{cpu},{memory}\n"


def an_instance(
    name, task="M1", job="j_1", *, status="Terminated", start=100, end=110, attempt=(1, 1), use=60
):
    return f"{name},{task},{job},1,{status},{start},{end},m_1,{attempt[0]},{attempt[1]},{use},99,0.1,0.2\n"


def a_trace(folder, tasks=TASKS, **others):
    folder.mkdir(exist_ok=True)
    for name, text in {"batch_task": tasks, **others}.items():
        (folder / f"{name}.csv").write_bytes(text.encode())
    return folder


def an_archive(name, text):
    archive, member = io.BytesIO(), tarfile.TarInfo(f"{name}.csv")
    member.size = len(text.encode())
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


def assert_same_jobs(one, other):
    for field in fields(one):
        if field.name != "notes":
            np.testing.assert_array_equal(getattr(one, field.name), getattr(other, field.name), field.name)
