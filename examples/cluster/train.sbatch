#!/usr/bin/env bash
# sbatch --cpus-per-task=16 train.sbatch python train.py --epochs 90
#
# Dumps, tunes and trains in one allocation, so that all three see the same chip and thread count.
# A later job finds its subgraphs in the bank, and goes straight on to training.
# Load the module, or source set_env.sh, before sbatch.
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --hint=nomultithread
set -euo pipefail

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
graphs=aoe_graphs_$SLURM_JOB_ID

aoe dump --dump_path "$graphs" -- "$@"
aoe --dump_path "$graphs" --time_budget "${TUNE_SECONDS:-300}" --report "$graphs/report.html"
exec aoe exec -- "$@"
