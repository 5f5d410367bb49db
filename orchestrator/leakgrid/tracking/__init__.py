"""Everything that touches MLflow. Import it only where `leakgrid.processes.loopback.environment` is in force."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

FAIL_FAST = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "30",
}
"""An outage must fail at once, so that the publisher can back off by itself."""

FOLDER_VARIABLE = "LEAKGRID_MLFLOW_FOLDER"
"""Goes in front of each experiment's name. Databricks needs one."""

TRAINING = "workflowType=machine_learning"
"""The UI would otherwise open on its pages for language-model traces."""
FIRST_PAGE = "/runs"
"""Of the MLflow server that leakgrid starts."""


UI_PORT = 5000
VIEW_TAG = "mlflow.sharedViewState."


@dataclass(frozen=True)
class RunPages:
    """Where a run is in MLflow's UI. Each page is the part of its address that follows the server's."""

    experiment: str
    run: str

    def page(self, tab: str = "") -> str:
        return f"#/experiments/{self.experiment}/runs/{self.run}{tab and '/' + tab}?{TRAINING}"

    @property
    def cells(self) -> str:
        """The table of a parent run's cells. A link can choose columns only through a view that MLflow keeps."""
        return f"#/experiments/{self.experiment}/runs?{TRAINING}&viewStateShareKey={self.run}"

    def view(self, metrics: Sequence[str]) -> tuple[str, str]:
        """Return the experiment's tag that holds that view. Sorted by time, cells would be folded under the parent."""
        columns = [f"metrics.`{name}`" for name in metrics]
        view = {"searchFilter": f"tags.mlflow.parentRunId='{self.run}'", "orderByKey": columns[0], "orderByAsc": False}
        return f"{VIEW_TAG}{self.run}", json.dumps(view | {"selectedColumns": columns})

    def links(self, server: str, is_audit: bool = False) -> list[str]:
        """Return the lines that lead to a sweep, whose parent run this is, or to an audit."""
        pages = {"Answer": self.page()} if is_audit else {"Cells": self.cells, "Answer and charts": self.page()}
        pages["Report"] = self.page("artifacts/report.html")
        return [f"  {label}: {server.rstrip('/')}/{page}" for label, page in pages.items()]
