"""The page that leads from our own MLflow server's address to its runs.

In a new browser, MLflow opens every experiment on its pages for language-model traces, whatever the link said.
"""

from typing import Any

from starlette.responses import HTMLResponse

from leakgrid.tracking import FIRST_PAGE, TRAINING
from leakgrid.tracking.owner_only import OwnerOnly

_PAGE = f"""<!DOCTYPE html><title>leakgrid's runs</title><script type="module">
localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
const found = await (await fetch("ajax-api/2.0/mlflow/experiments/search?max_results=100")).json();
const ids = JSON.stringify((found.experiments ?? []).map((each) => each.experiment_id));
location.replace(`./#/compare-experiments/s?experiments=${{ids}}&{TRAINING}`);
</script>"""


class WithFirstPage(OwnerOnly):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._mlflow, self.app = self.app, self._route

    async def _route(self, scope: Any, receive: Any, send: Any) -> None:
        await (HTMLResponse(_PAGE) if scope.get("path") == FIRST_PAGE else self._mlflow)(scope, receive, send)
