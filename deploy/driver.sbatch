#!/usr/bin/env bash
#SBATCH --job-name=tonguearray
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --output=tonguearray-%j.log
#
# Runs one command as a SLURM job, which submits the workers' jobs itself. With tonguearray on the PATH:
#   sbatch driver.sbatch atlas build cine.zarr -o atlas.zarr --cluster slurm.yaml
# If it runs out of time, submit it again: finished work is kept.
set -euo pipefail

# The workers' jobs inherit this environment, and must not inherit this job's memory request.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU
exec tonguearray "$@"
