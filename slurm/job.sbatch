#!/bin/bash
# One job. Its arguments are those of `mpimr run`:
#
#     sbatch slurm/job.sbatch maxpool big.csv -o small.h5 --window 5 --stride 3
#
#SBATCH --job-name=mpimr
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --time=1:00:00
set -e

# module load python openmpi
# source ~/mpimr-env/bin/activate

# For Open MPI, use pmix. The library's own mpirun works too.
launcher=${LAUNCHER:-srun --mpi=${SLURM_MPI_TYPE:-pmi2} --kill-on-bad-exit=1}

exec $launcher python -m mpimr run "$@"
