"""The part of `SparkContext` that labels, watches and cancels jobs. Labels belong to the thread that submits a job."""

from typing import TYPE_CHECKING

from firesteel import _native
from firesteel.core.call_sites import CALL_SITE

if TYPE_CHECKING:
    from firesteel.core.status import StatusTracker


class Jobs:
    _native: _native.Context

    def setLocalProperty(self, key: str, value: str | None) -> None:
        """Tasks can read it. `spark.scheduler.pool` chooses the pool under FAIR scheduling."""
        self._native.set_local_property(key, value)

    def getLocalProperty(self, key: str) -> str | None:
        return self._native.local_properties().get(key)

    def setJobDescription(self, value: str | None) -> None:
        self.setLocalProperty("spark.job.description", value)

    def setCallSite(self, shortCallSite: str) -> None:
        """The UI shows this in place of the line that makes each later RDD and job."""
        self.setLocalProperty(CALL_SITE, shortCallSite)

    def clearCallSite(self) -> None:
        self.setLocalProperty(CALL_SITE, None)

    def setInterruptOnCancel(self, interruptOnCancel: bool) -> None:
        """Cancelled tasks are interrupted whatever this says."""
        self.setLocalProperty("spark.job.interruptOnCancel", str(interruptOnCancel).lower())

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        self.setLocalProperty("spark.jobGroup.id", groupId)
        self.setJobDescription(description)
        self.setInterruptOnCancel(interruptOnCancel)

    def addJobTag(self, tag: str) -> None:
        self._native.set_job_tag(tag, True)

    def removeJobTag(self, tag: str) -> None:
        self._native.set_job_tag(tag, False)

    def getJobTags(self) -> set[str]:
        return set(filter(None, (self.getLocalProperty("spark.job.tags") or "").split(",")))

    def clearJobTags(self) -> None:
        self.setLocalProperty("spark.job.tags", None)

    def cancelJob(self, jobId: int) -> None:
        self._native.cancel_jobs(id=jobId)

    def cancelStage(self, stageId: int) -> None:
        """Cancel every job that needs the stage."""
        self._native.cancel_stage(stageId)

    def cancelJobGroup(self, groupId: str) -> None:
        self._native.cancel_jobs(group=str(groupId))

    def cancelJobsWithTag(self, tag: str) -> None:
        self._native.cancel_jobs(tag=str(tag))

    def cancelAllJobs(self) -> None:
        self._native.cancel_jobs()

    def statusTracker(self) -> "StatusTracker":
        from firesteel.core.status import StatusTracker

        return StatusTracker(self._native)
