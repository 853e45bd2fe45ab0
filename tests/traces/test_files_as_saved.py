import gzip
import tarfile

import pytest

from allocator.errors import UserError
from tests.support.trace_files import TASK_HEADER, TASKS, a_task, a_trace, an_archive, assert_same_jobs
from trace_replay import traces
from trace_replay.traces import readers, tables

HEADED = f"{TASK_HEADER}\n{TASKS}"


def each_row(text, change):
    return "".join(",".join(change(n, line.split(","))) + "\n" for n, line in enumerate(text.splitlines()))


SAVED = {
    "header": HEADED,
    "header in other case": TASK_HEADER.replace("_", " ").title() + "\n" + TASKS,
    "header in other words": "task,count,job,type,state,from,to,cpu,mem\n" + TASKS,
    "numbered columns": "0,1,2,3,4,5,6,7,8\n" + TASKS,
    "byte order mark": "\ufeff" + TASKS,
    "CRLF": HEADED.replace("\n", "\r\n"),
    "CR": HEADED.replace("\n", "\r"),
    "no last newline": TASKS.rstrip(),
    "tabs": TASKS.replace(",", "\t"),
    "semicolons and decimal commas": HEADED.replace(",", ";").replace(".", ","),
    "spaces after commas": HEADED.replace(",", ", "),
    "quotes": each_row(HEADED, lambda _, cells: [f'"{cell}"' for cell in cells]),
    "title": "Alibaba tasks, day 3\n\n" + HEADED,
    "title and no header": "Alibaba tasks\n" + TASKS,
    "index": each_row(HEADED, lambda n, cells: [str(n or ""), *cells]),
    "index and no header": each_row(TASKS, lambda n, cells: [str(n), *cells]),
    "reordered columns": each_row(HEADED, lambda _, cells: cells[::-1]),
    "reordered rows": "".join(TASKS.splitlines(keepends=True)[::-1]),
    "extra column": each_row(HEADED, lambda _, cells: [*cells, "note"]),
    "a note of two lines": each_row(HEADED, lambda n, cells: [*cells, '"see\nthis"' if n else "note"]),
    "comments": HEADED.replace("\nM2", '\n# the "second, of two\nM2'),
    "job and type in each other's place": each_row(HEADED, lambda _, c: [*c[:2], c[3], c[2], *c[4:]]),
    "empty rows": HEADED.replace("\n", "\n,,,,,,,,\n\n"),
    "header twice": HEADED + TASK_HEADER,
    "floats": each_row(TASKS, lambda _, cells: [cell + ".0" * cell.isdigit() for cell in cells]),
    "lower case status": TASKS.replace("Terminated", "terminated"),
}


@pytest.fixture
def clean(tmp_path):
    return traces.read(a_trace(tmp_path / "clean")).workload


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, clean, text):
    assert_same_jobs(traces.read(a_trace(tmp_path, text)).workload, clean)


PACKED = {
    "batch_task.csv.gz": gzip.compress(TASKS.encode()),
    "batch_task.tar.gz": an_archive("batch_task", TASKS),
}


@pytest.mark.parametrize("name", [*PACKED, "Batch_Task (1).CSV"])
def test_a_table_is_found_and_unpacked(tmp_path, clean, name):
    (tmp_path / name).write_bytes(PACKED.get(name, TASKS.encode()))
    assert_same_jobs(traces.read(tmp_path).workload, clean)
    assert_same_jobs(traces.read(tmp_path / name).workload, clean)


@pytest.mark.parametrize("name", PACKED)
@pytest.mark.parametrize("missing", [4, 60])
def test_an_archive_that_was_cut_short_is_refused(tmp_path, name, missing):
    (tmp_path / name).write_bytes(PACKED[name][:-missing])
    with pytest.raises(UserError, match=f"{name}: the archive is damaged or incomplete"):
        traces.read(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (TASK_HEADER, "the table has no rows"),
        (HEADED + a_task(cpu="lots"), "line 8: plan_cpu is 'lots'"),
        (a_task(cpu="inf") + TASKS, "line 1: plan_cpu is 'inf'"),
        (TASKS + a_task(start="1.234"), "line 7: start_time is '1.234'; write a whole number"),
        (TASKS + a_task(memory='"1,234"'), "line 7: plan_mem is '1,234'"),
        (TASKS + "M1,1,j_9,1,Termin", "line 7: expected 9 fields and found 5"),
        ("M1,1,j_9,1,Terminated,5,6\n" + TASKS, "line 1: expected 9 fields and found 7"),
        (TASKS + a_task(job=""), "line 7: job_name is blank"),
        (HEADED.replace("plan_cpu,plan_mem", "plan_mem,cpu"), "line 1: the header lacks plan_cpu"),
        (each_row(HEADED, lambda _, cells: cells[:-1]), "line 1: the header lacks plan_mem"),
        (each_row(HEADED, lambda _, cells: [*cells, cells[7]]), "line 1: two columns are called plan_cpu"),
        (each_row(TASKS, lambda _, cells: cells[::-1]), "line 1: not a row of batch_task.*in this order"),
        (TASKS.replace("M2,", '"M2,'), "line 5: a double quote is opened and not closed"),
        (TASKS.replace("M2,", '"M2,').replace("QUJD", 'QUJD"'), "line 5: a double quote"),
        (each_row(HEADED, lambda n, cells: [*cells, '"' * (n == 2) + "x"]), "line 3: a double quote"),
        (TASKS.replace("M2,", "#M2,"), "line 5: a whole row begins with #"),
        (
            HEADED.replace("job_name,task_type", "task_type,job_name"),
            "line 2: the values of job_name .* task_type",
        ),
        (
            HEADED.replace("task_name,instance_num,job", "job_name,instance_num,task"),
            "line 2: the values of job_name",
        ),
        (each_row(TASKS, lambda _, c: [*c[:2], c[3], c[2], *c[4:]]), "line 1: the values of job_name"),
        ("".join(a_task(job="1", pods=n) for n in (1, 2, 3)), "2 rows have another's job_name and task_name"),
        (a_task(status="Odd") + HEADED, "line 1: this row lies above the header"),
        (HEADED + TASK_HEADER.replace("cpu,plan_mem", "mem,plan_cpu"), "line 8: instance_num is"),
        ("10,20,3,4,150,Terminated,50,0.007\n", "line 1: this is Alibaba's cluster-trace-v2017"),
    ],
)
def test_a_fault_is_reported_by_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"batch_task\.csv\W+{message}"):
        traces.read(a_trace(tmp_path, text))


def test_an_archive_of_several_tables_is_not_read_in_part(tmp_path):
    with tarfile.open(tmp_path / "batch_task.tar.gz", "w:gz") as archive:
        archive.add(a_trace(tmp_path / "parts", more=TASKS), "parts")
    with pytest.raises(UserError, match="holds several tables"):
        traces.read(tmp_path)


def test_a_new_format_is_one_new_module(tmp_path, monkeypatch):
    (tmp_path / "minutes.py").write_text(
        "from trace_replay.traces.readers import Reader\n"
        "READER = Reader('minutes', lambda p: p / 'a.min', lambda p: p.suffix == '.min', lambda p, _: p)"
    )
    (tmp_path / "a.min").touch()
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    assert traces.read(tmp_path) == traces.read(tmp_path / "a.min") == tmp_path / "a.min"


def test_text_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "batch_task.csv").write_text(TASKS, "utf-16")
    with pytest.raises(UserError, match="not UTF-8"):
        traces.read(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_rows_and_line_numbers_survive_the_edges_of_blocks(tmp_path, monkeypatch, newline):
    text = "".join(a_task(job=f"j_{n}") for n in range(50)).replace("\n", newline)
    whole = traces.read(a_trace(tmp_path, text)).workload
    monkeypatch.setattr(tables, "BLOCK_BYTES", 101)
    assert_same_jobs(traces.read(tmp_path).workload, whole)
    with pytest.raises(UserError, match="line 51: plan_cpu"):
        traces.read(a_trace(tmp_path, text + a_task(cpu="x")))


def test_a_folder_without_one_clear_table_says_so(tmp_path):
    with pytest.raises(UserError, match="no such file or folder"):
        traces.read(tmp_path / "absent")
    with pytest.raises(UserError, match="holds neither batch_task nor"):
        traces.read(tmp_path)
    for name in "batch_task_a.csv", "batch_task_b.csv":
        (tmp_path / name).write_text(TASKS)
    with pytest.raises(UserError, match=r"batch_task_a\.csv, batch_task_b\.csv"):
        traces.read(tmp_path)
