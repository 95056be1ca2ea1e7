"""The other processes of a job that `mpiexec` has started, reached through mpi4py."""
