"""Says at which moments a lesson is broken: in a run so far, and in the runs of a job."""
