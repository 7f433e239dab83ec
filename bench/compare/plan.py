"""What one comparison measures."""

from dataclasses import dataclass

from .catalog import WORKLOADS

PARTS = "workloads", "workers", "overhead"


@dataclass(frozen=True)
class Job:
    """What the paths take turns at."""

    workload: str
    size: int
    workers: int | None  # an IOMeter file brings its own


@dataclass
class Plan:
    parts: list[str]
    runners: list[str]
    networks: list[str]
    workloads: dict[str, list[str]]  # the paths for each
    size: int
    workers: list[int]
    workers_paths: list[str]
    workers_size: int
    delays_us: list[int]
    seconds: float
    rounds: int

    def job(self, workload: str) -> Job:
        return Job(workload, self.size, 1 if workload in WORKLOADS else None)

    def workers_jobs(self) -> list[Job]:
        return [Job("db", self.workers_size, workers) for workers in self.workers]

    def jobs(self) -> dict[Job, list[str]]:
        """With the paths for each. A job that two parts have runs once."""
        jobs: dict[Job, list[str]] = {}
        if "workloads" in self.parts:
            jobs = {self.job(workload): paths for workload, paths in self.workloads.items()}
        if "workers" in self.parts:
            for job in self.workers_jobs():
                jobs[job] = list(dict.fromkeys(jobs.get(job, []) + self.workers_paths))
        return jobs

    def sizes(self) -> list[int]:
        for_overhead = [self.size] if "overhead" in self.parts else []
        return list(dict.fromkeys(for_overhead + [job.size for job in self.jobs()]))
