"""`--shard`, and `aoe submit` on a real Slurm."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import torch
from command_line import (
    AOE,
    NO_RACE,
    ROOT,
    best_records,
    run,
    subgraphs_in,
    wait_for,
    write_shell_script,
)

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

# A folder name that runs a command or sets a job's option if it is not quoted.
AWKWARD = "it's $(touch hacked) `touch hacked` 100%a \"\n#PBS -q nowhere\r\n"


@pytest.fixture(scope="module")
def private_slurm():
    # Pytest's own folders are too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        started = subprocess.run(
            [ROOT / "tools/slurm", "start", folder], capture_output=True, text=True
        )
        if started.returncode == 77:
            pytest.skip(started.stderr)
        assert started.returncode == 0, started.stderr
        yield started.stdout.strip().partition("=")[2]
        subprocess.run([ROOT / "tools/slurm", "stop", folder], check=True)


@pytest.fixture
def slurm(private_slurm, monkeypatch):
    for name in os.environ:
        if name.startswith(("SLURM_", "SBATCH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", private_slurm)


@pytest.fixture
def small_dump(graphs):
    """A dump of three subgraphs on one thread."""
    torch.set_num_threads(1)
    a, b = torch.randn(48, 96), torch.randn(96, 40)
    with aoe.dump(graphs):
        (a @ b).tanh().exp()
    return graphs


def keys_of(dump, *arguments, **variables):
    """The keys of the subgraphs that a run selects. The memory limit keeps it from tuning any."""
    flags = ["--dump_path", dump, "--max_device_memory=1B", "--report=r.json", *arguments]
    run(*flags, **variables)
    return [row["key"] for row in subgraphs_in("r.json")]


def test_only_the_shard_flag_divides_the_subgraphs(small_dump):
    shards = [keys_of(small_dump, f"--shard={index}/4") for index in range(4)]
    assert sorted(key for shard in shards for key in shard) == sorted(keys_of(small_dump))
    assert [len(shard) for shard in shards] == [1, 1, 1, 0]
    array = {"ID": "2", "MIN": "1", "MAX": "4", "COUNT": "4"}
    task = {f"SLURM_ARRAY_TASK_{name}": value for name, value in array.items()}
    assert len(keys_of(small_dump, **task)) == 3
    assert keys_of(small_dump, "--shard=0/4", **task) == shards[0]


def test_what_cannot_work_is_refused_before_it_is_queued(small_dump, tmp_path):
    submit = ["submit", "--dump_path", small_dump, "--shards=2"]
    assert "sbatch is not on PATH" in run(*submit, status=2, PATH=str(tmp_path)).stderr
    submit.append("--dry_run")
    assert "--shards" in run(*submit, "--", "--array=0-9", status=2).stderr
    assert "--max_trials" in run(*submit, "--max_trials=none", status=2).stderr
    assert "TUNE_BANK_PATH" in run(*submit, status=2, TUNE_BANK_PATH="missing").stderr
    assert "not empty" in run(*submit, "--job_path", small_dump, status=2).stderr
    assert "backslash" in run(*submit, "--job_path=a\\b", status=2).stderr
    assert not list(Path().iterdir())


def test_an_array_is_tuned_and_merged(small_dump, slurm, tmp_path, monkeypatch):
    for file in small_dump.iterdir():
        file.write_text(re.sub(r'("soc_version": ")[^"]*', r"\1another-chip", file.read_text()))
    (tmp_path / AWKWARD).mkdir()
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / AWKWARD))
    flags = ["--dump_path", small_dump, "--max_trials=2", *NO_RACE]
    run(*flags, "--shard=2/3")
    job = Path(AWKWARD)
    done = run("submit", *flags, "--shards=2", "--job_path", job, "--", "--wait")
    assert "2 of 2 shards finished" in done.stdout
    assert len(best_records()) == 3
    reports = [json.loads(file.read_text()) for file in job.glob("shard-*/report.json")]
    statuses = [row["status"] for report in reports for row in report["subgraphs"]]
    assert sorted(statuses) == ["added", "added", "skipped"]
    # The node has more cores, and nothing but Slurm's variables says how many are ours.
    assert [(report["threads"], report["compile_jobs"]) for report in reports] == [(1, 1)] * 2
    assert "the dump was made on another-chip" in (job / "shard-0.log").read_text()
    assert not list(tmp_path.rglob("hacked"))
    assert "0 added" in run("collect", job).stdout


def test_a_requeued_task_resumes_and_a_lost_one_is_named(small_dump, slurm, tmp_path):
    gate, waiting = tmp_path / "gate", tmp_path / "waiting"
    script = f"""
        # Once the bank has a record, it hangs until the gate is open.
        [ -e {gate} ] || [ "$({AOE} bank list --json)" = [] ] || {{ touch {waiting}; sleep 600; }}
        exec cc "$@"
    """
    compiler = write_shell_script(tmp_path / "cc", script)
    flags = ["--dump_path", small_dump, "--max_trials=4", "--python=/no/python", "--job_path=job"]
    submitted = run("submit", *flags, "--shards=2", "--", "--hold", CC=str(compiler)).stdout
    array, merge = re.findall(r"as job (\d+)", submitted)
    subprocess.run(["scancel", f"{array}_0"], check=True)
    subprocess.run(["scontrol", "release", f"{array}_1,{merge}"], check=True)

    wait_for(waiting.exists)
    subprocess.run(["scontrol", "requeue", f"{array}_1"], check=True)
    wait_for(lambda: "aoe: interrupted" in Path("job/shard-1.log").read_text())
    early = run("collect", "job", status=1, TUNE_BANK_PATH=str(tmp_path))
    assert "shard 1/2 was interrupted" in early.stderr
    gate.touch()
    # Slurm delays a requeued task by two minutes, and refuses a restart within the same second.
    time.sleep(2)
    restart = ["scontrol", "update", f"JobId={array}_1", "StartTime=now"]
    merged = Path("job/merge.log")
    wait_for(lambda: subprocess.run(restart, capture_output=True) and merged.exists())
    wait_for(lambda: "tunes the rest" in merged.read_text())

    assert "1 of 2 shards finished" in merged.read_text()
    assert "shard 0/2 never started" in merged.read_text()
    report = Path("job/shard-1/report.json")
    rows = subgraphs_in(report)
    assert len(rows) == 2
    assert all(row["status"] not in ("added", "failed") for row in rows)  # It kept its records.
    assert set(best_records()) == {row["key"] for row in rows}
    report.unlink()
    assert "shard 1/2 was lost" in run("collect", "job", status=1).stderr


def test_an_error_from_sbatch_is_shown(small_dump, slurm):
    failed = run("submit", "--dump_path", small_dump, "--shards=2", "--", "-p", "nowhere", status=1)
    assert "nowhere" in failed.stderr


@pytest.mark.parametrize(
    ("device", "options", "in_script"),
    [
        ("cpu", [], False),
        ("cuda:0", [], True),
        ("cuda:0", ["--gres", "gpu:a100:1", "--mem-per-gpu=8G"], False),
        ("cuda:0", ["-G1", "--cpus-per-gpu", "8"], False),
        ("cuda:0", ["--tres-per-task", "gres/gpu:1"], False),
    ],
)
def test_shards_of_a_cuda_dump_get_a_gpu_and_the_merge_none(
    device, options, in_script, small_dump, tmp_path, monkeypatch
):
    for file in small_dump.iterdir():
        file.write_text(file.read_text().replace('"device": "cpu"', f'"device": "{device}"', 1))
    write_shell_script(tmp_path / "sbatch", f'echo "$*" >> {tmp_path}/calls; echo 7')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    flags = ["--dump_path", small_dump, "--shards=2", "--job_path=job"]
    run("submit", *flags, "--", *options, "--qos=low")
    script = Path("job/tune.sh").read_text()
    assert ("#SBATCH --gres=gpu:1\n" in script) == in_script
    assert f"#SBATCH --cpus-per-task={1 if device == 'cpu' else 4}\n" in script
    array, merge = (tmp_path / "calls").read_text().splitlines()
    assert " ".join([*options, "--qos=low"]) in array
    assert "merge.log --qos=low --dependency" in merge


def test_sbatchs_variables_for_gpus_reach_only_the_array(small_dump, tmp_path, monkeypatch):
    for file in small_dump.iterdir():
        file.write_text(file.read_text().replace('"device": "cpu"', '"device": "cuda:0"', 1))
    record = f"echo $(env | grep ^SBATCH_ | cut -d= -f1) >> {tmp_path}/calls; echo 7"
    write_shell_script(tmp_path / "sbatch", record)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name in [name for name in os.environ if name.startswith("SBATCH_")]:
        monkeypatch.delenv(name)
    for_gpus = {"SBATCH_GRES": "gpu:2", "SBATCH_GPUS_PER_NODE": "2", "SBATCH_MEM_PER_GPU": "8G"}
    flags = ["--dump_path", small_dump, "--shards=2", "--job_path=job"]
    run("submit", *flags, **for_gpus, SBATCH_ACCOUNT="ml", SBATCH_ARRAY_INX="0-99")
    array, merge = (set(line.split()) for line in (tmp_path / "calls").read_text().splitlines())
    assert (array, merge) == ({"SBATCH_ACCOUNT", *for_gpus}, {"SBATCH_ACCOUNT"})
    assert "--gres" not in Path("job/tune.sh").read_text()


def test_set_env_finds_the_program_that_it_came_with(tmp_path):
    prefix = tmp_path / "a prefix"
    shipped = shutil.copytree(ROOT / "examples/cluster", prefix / "share/aoe/cluster")
    (prefix / "bin").mkdir()
    (prefix / "bin/aoe").symlink_to(AOE)
    script = 'source "$0"; source "$0"; command -v aoe; echo "$PATH"'
    found = subprocess.check_output(["bash", "-c", script, shipped / "set_env.sh"], text=True)
    assert found.splitlines() == [f"{prefix}/bin/aoe", f"{prefix}/bin:{os.environ['PATH']}"]
