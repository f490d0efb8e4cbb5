#!/bin/bash
# A job that outlasts the time limit. Two minutes before each limit it saves its work and
# requeues itself. Its arguments are those of `mpimr run`:
#
#     sbatch slurm/long.sbatch wordcount corpus/ -o words.h5
#
#SBATCH --job-name=mpimr
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -e

# module load python openmpi
# source ~/mpimr-env/bin/activate

# For Open MPI, use pmix. The library's own mpirun works too.
launcher=${LAUNCHER:-srun --mpi=${SLURM_MPI_TYPE:-pmi2} --kill-on-bad-exit=1}

# A requeued job keeps its id. Every node must see this folder.
$launcher python -m mpimr run --checkpoint "checkpoint-$SLURM_JOB_ID" "$@" &
trap 'trap "" USR1; kill -USR1 $!' USR1
status=0
wait $! || wait $! || status=$?  # the warning cuts the first wait short
job=$SLURM_JOB_ID  # one task of an array has the id that also names them all
if [ "$job" = "$SLURM_ARRAY_JOB_ID" ]; then job+=_$SLURM_ARRAY_TASK_ID; fi
if [ $status -eq 75 ]; then scontrol requeue "$job"; fi
exit $status
