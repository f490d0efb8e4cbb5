#!/bin/bash
# The first study's scaling sweep, on three shapes of nodes x ranks. Submit it from a checkout
# that every node sees. Its arguments go to `python -m bench.studies`:
#
#     sbatch slurm/sweep.sbatch --data /scratch/$USER/mpimr
#
# All tasks of an array get the same allocation, so this asks for the largest of each dimension.
# They run one at a time, since they share their inputs and would disturb each other's timings.
#
#SBATCH --job-name=mpimr-sweep
#SBATCH --array=0-2%1
#SBATCH --nodes=5
#SBATCH --ntasks-per-node=7
#SBATCH --time=2:00:00
set -e

# module load python openmpi
# source ~/mpimr-env/bin/activate

shapes=(${SHAPES:-3x7 4x6 5x5})
shape=${shapes[$SLURM_ARRAY_TASK_ID]}
nodes=${shape%x*} each=${shape#*x}

# For Open MPI, use pmix, or "mpirun --map-by ppr:$each:node"; for MPICH, "mpirun -ppn $each".
launcher=${LAUNCHER:-srun --mpi=${SLURM_MPI_TYPE:-pmi2} --kill-on-bad-exit=1 --nodes=1-$nodes --ntasks-per-node=$each}

exec python -m bench.studies --study first --launcher "$launcher" \
  --ranks $((nodes * each)) --label "$shape" "$@"
