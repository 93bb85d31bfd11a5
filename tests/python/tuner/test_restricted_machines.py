"""Full and restricted file systems, bound threads, and what a killed run leaves behind."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from command_line import AOE, ATC, NO_RACE, best_records, info, run, wait_for, write_shell_script
from conversion import save_model

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def with_mount(options, script, *arguments):
    """Runs a shell script that has a private file system at ./mount, and returns its output."""
    Path("mount").mkdir(exist_ok=True)
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o {options} none mount"
    if subprocess.run([*shell, mount], capture_output=True).returncode:
        pytest.skip("this machine does not let us mount a file system")
    done = subprocess.run(
        [*shell, f"{mount}\n{script}", "sh", *arguments], capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_tmpdir_and_the_cache_may_be_noexec(dump):
    tune = [AOE, "--dump_path", dump, "--max_trials=1", *NO_RACE]
    printed = with_mount("noexec", 'TMPDIR=$PWD/mount XDG_CACHE_HOME=$PWD/mount "$@"', *tune)
    assert len(best_records()) == 2, printed


@pytest.mark.parametrize("room", ["size=4k", "size=8k", "size=24k", "nr_inodes=4"])
def test_a_full_tmpdir_is_named_as_the_cause(room):
    convert = [ATC, "--model", save_model("m.onnx", batch=1), "--output=m"]
    printed = with_mount(room, 'TMPDIR=$PWD/mount XDG_CACHE_HOME=$PWD/cache "$@"', *convert)
    assert "No space left on device. Set TMPDIR" in printed


def test_a_full_cache_is_named_as_the_cause(dump):
    tune = [AOE, "--dump_path", dump, "--max_trials=1", *NO_RACE]
    printed = with_mount("size=4k", 'XDG_CACHE_HOME=$PWD/mount "$@"', *tune)
    assert "cannot be written (No space left on device)" in printed
    assert len(best_records()) == 2


def test_an_old_gcc_is_refused(tmp_path):
    gcc = write_shell_script(tmp_path / "gcc", "printf '#define __GNUC%s %s\\n' __ 8 _MINOR__ 5")
    convert = ["--model", save_model("m.onnx", batch=1), "--output=m"]
    done = run(*convert, program=ATC, status=2, CC=str(gcc), XDG_CACHE_HOME=str(tmp_path / "new"))
    assert "is gcc 8.5" in done.stderr
    assert "need gcc 9 or later" in done.stderr


def test_an_old_sqlite_is_refused(dump, tmp_path):
    old = tmp_path / "old.so"
    source = "int sqlite3_libversion_number(void) { return 3026000; }"
    run("-shared", "-xc", "-", "-o", old, program="cc", stdin=source)
    done = run("--dump_path", dump, "--max_trials=1", *NO_RACE, status=2, LD_PRELOAD=str(old))
    assert "needs SQLite 3.31 or later" in done.stderr


def test_a_dump_onto_a_full_disk_leaves_the_earlier_one(dump):
    Path("train.py").write_text("import torch\nfor n in range(2, 30): torch.ones(n).relu()")
    script = """cp -r "$2" mount/graphs
        "$1" dump --dump_path mount/graphs --skip 0 -- "$3" train.py; echo "status $?"
        diff -r "$2" mount/graphs && echo unchanged"""
    printed = with_mount("size=64k", script, AOE, dump, sys.executable)
    assert printed.startswith("status 1\nunchanged\n")
    assert "No space left on device" in printed.splitlines()[-1]


def test_a_script_that_fails_in_its_step_leaves_the_earlier_dump(dump):
    before = {file: file.read_bytes() for file in dump.iterdir()}
    script = "import aoe, sys, torch; aoe.set_aoe(sys.argv[1]); torch.ones(2).sin(); 1 / 0"
    assert "was kept" in run("-c", script, dump, program=sys.executable, status=1).stderr
    assert {file: file.read_bytes() for file in dump.iterdir()} == before


NO_LOCKS = """
#include <errno.h>
#include <sys/syscall.h>
long syscall(long, ...);
int fcntl64(int file, int command, long argument) {
  if (command < 5 || command > 7) return syscall(SYS_fcntl, file, command, argument);
  errno = ENOLCK;  /* For F_GETLK, F_SETLK and F_SETLKW. */
  return -1;
}
int fcntl(int file, int command, long argument) { return fcntl64(file, command, argument); }
"""


def test_a_file_system_without_locks_is_named_as_the_cause(dump):
    Path("no_locks.c").write_text(NO_LOCKS)
    run("-shared", "-fPIC", "no_locks.c", "-o", "no_locks.so", program="cc")
    for command in (["--dump_path", dump, *NO_RACE], ["bank", "list"]):
        done = run(*command, status=1, LD_PRELOAD=str(Path("no_locks.so").resolve()))
        assert "No locks available" in done.stderr


def test_a_run_removes_only_the_scratch_folders_of_our_own_killed_runs(dump, tmp_path):
    tmpdir = tmp_path / "tmp"
    (tmpdir / "aoe-backup").mkdir()
    (tmpdir / "aoe-backup/notes").touch()
    users_own = set(tmpdir.iterdir())

    def start():
        before = set(tmpdir.iterdir())
        waiting = [AOE, "exec", "--", "sh", "-c", "echo started; read line"]
        process = subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process, wait_for(lambda: set(tmpdir.iterdir()) - before)

    (live, of_live), (killed, _), (foreign, of_foreign) = start(), start(), start()
    with live, killed, foreign:
        for process in (killed, foreign):
            process.kill()
            process.wait()
        if os.geteuid() == 0:
            os.chown(*of_foreign, 61001, 61001)
        else:
            of_foreign = set()
        run("--dump_path", dump, "--max_trials=1", *NO_RACE)
        assert set(tmpdir.iterdir()) == users_own | of_live | of_foreign


BOUND = """
import json, os, subprocess, sys
import torch
def child():
    return json.loads(subprocess.check_output([sys.argv[1], "info", "--json"]))["threads"]
before_aoe = child()
import aoe, numpy as np
session = aoe.Session(sys.argv[2])
def thread_masks():
    session.run(None, {"image": np.ones((1, 8, 12, 12), "f"), "ids:0": np.ones((1, 5), "q")})
    return [len(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")]
unbound = any(max(thread_masks()) >= session.threads for _ in range(5000))
print(json.dumps([before_aoe, session.threads, child(), unbound]))
"""


@pytest.mark.parametrize("binding", ["OMP_PROC_BIND=true", "OMP_PLACES=threads", "one place"])
def test_all_cores_are_used_although_openmp_binds_the_main_thread(single_om, binding):
    cores = info()["threads"]
    if binding == "one place":
        binding = f"GOMP_CPU_AFFINITY={min(os.sched_getaffinity(0))}"
    done = run(binding, sys.executable, "-c", BOUND, AOE, single_om, program="env")
    assert json.loads(done.stdout) == [cores, cores, cores, True]


def test_binding_openmp_does_not_widen_the_jobs_affinity(single_om):
    narrow = ["-c", str(min(os.sched_getaffinity(0)))]
    python = [sys.executable, "-c", BOUND, AOE, single_om]
    done = run(*narrow, *python, program="taskset", OMP_PROC_BIND="true")
    assert json.loads(done.stdout)[1:3] == [1, 1]
    done = run(*narrow, AOE, "info", "--json", program="taskset", OMP_PROC_BIND="true")
    assert json.loads(done.stdout)["threads"] == 1


def test_a_rank_with_children_that_do_not_dump_writes_its_own(graphs, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    with aoe.dump(graphs):
        torch.ones(2).relu()
        subprocess.run("true", check=True)
    assert (graphs / "aoe-rank1-manifest.json").exists()
