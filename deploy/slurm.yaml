# A dask-jobqueue profile: tonguearray atlas build cine.zarr -o atlas.zarr --cluster slurm.yaml
jobqueue:
  slurm:
    cores: 8  # of one job
    processes: 8  # one for each core
    memory: 16GB  # of one job; `atlas build --dry-run` says what each process needs
    walltime: "01:00:00"  # short jobs start sooner, and those that end are replaced
    log-directory: worker-logs
    # queue: compute
    # account: my-project
    # interface: ib0  # the network between nodes, if the driver's host name does not lead there
    # job-script-prologue: ["module load python"]

distributed:
  adaptive:
    maximum: 64  # worker processes at once
