"""The routes."""

from collections.abc import Mapping
from importlib import metadata
from typing import Annotated, Any, Protocol

import numpy as np
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException as AnyHttpError

from leakgrid_theory import Measurement, Overlay, bayes_accuracy, overlay, tables
from leakgrid_theory._sums import TooMuchWork, budget
from leakgrid_theory.service import schemas
from leakgrid_theory.service.server import Guard, problem, refusal

MAX_TERMS = 20_000_000

_REFUSALS = {
    400: "The body is not JSON",
    401: "The token is missing or wrong",
    403: "The host is not loopback, and the service has no token",
    413: "The body is too large",
    422: "A parameter is bad, or the request is past a limit",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; img-src data: blob:; frame-ancestors 'none'"
)


class Sweeps(Protocol):
    """Whoever starts the service hands these in, since this package knows nothing of the ledger."""

    def entries(self) -> list[schemas.SweepEntry]: ...

    def measurements(self, sweep_id: str) -> list[Measurement] | None: ...


def create_app(
    sweeps: Sweeps, pages: Mapping[str, tuple[str, bytes]], token: str | None, fault: type[Exception]
) -> FastAPI:
    """`pages` gives each static file's media type and content, by path.

    `fault` is what `sweeps` raises if it can't be read, with a message for the user.
    """
    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(title="leakgrid theory", version=metadata.version("leakgrid"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)
    router = APIRouter(
        prefix="/v1",
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # for OpenAPI. The guard enforces it.
        responses={status: {"model": schemas.Refusal, "description": why} for status, why in _REFUSALS.items()},
    )
    for path, route in (("/curves", curves), ("/regimes", regimes), ("/map", gap_map)):
        router.get(path, dependencies=[Depends(_given_once)])(route)
    router.post("/overlay")(lay_over)
    unreadable = {"model": schemas.Refusal, "description": "The sweep is unknown, or the ledger can't be read"}

    @router.get("/sweeps", responses={409: unreadable})
    def list_sweeps() -> list[schemas.SweepEntry]:
        """The sweeps of the Gaussian model, latest first."""
        return sweeps.entries()

    @router.get("/sweeps/{sweep_id}", responses={404: unreadable, 409: unreadable})
    def sweep_overlay(sweep_id: str) -> Overlay:
        """The overlay of a sweep's finished cells."""
        if (measurements := sweeps.measurements(sweep_id)) is None:
            raise HTTPException(404, "There is no such sweep")
        return overlay(measurements)

    app.include_router(router)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    async def page(request: Request) -> Response:
        media_type, content = pages[request.scope["path"]]
        return Response(content, headers={"Content-Security-Policy": _PAGE_POLICY}, media_type=media_type)

    for path in pages:
        app.add_route(path, page, include_in_schema=False)
    for error in (RequestValidationError, AnyHttpError, TooMuchWork, fault):
        app.add_exception_handler(error, _explain)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(422, error.errors())
    if isinstance(error, AnyHttpError):
        return refusal(error.status_code, problem([], error.detail, "http"), dict(error.headers or {}))
    if isinstance(error, TooMuchWork):
        return refusal(422, problem(["query" if request.method == "GET" else "body"], f"It {error}", "too_large"))
    return refusal(409, problem([], str(error), "ledger"))


async def _given_once(request: Request) -> None:
    """Starlette would keep the last of two values, and answer a question that was not asked."""
    for name in request.query_params:
        if name not in ("n", "epsilon", "metric") and len(request.query_params.getlist(name)) > 1:
            raise RequestValidationError(problem(["query", name], "Give this only once", "repeated"))


def _known(values: Any) -> Any:
    return np.where(np.isfinite(values), np.asarray(values, dtype=object), np.array(None)).tolist()


def curves(query: Annotated[schemas.CurvesQuery, Query()]) -> schemas.Curves:
    """Each metric against n, for standard training and for both robust estimators at each epsilon."""
    model, n = query.model(), np.array(query.n or tables.whole_sizes(1, query.n_max, query.points), dtype=int)
    with budget(MAX_TERMS):
        found = tables.curves(model, n, query.epsilon, query.metric)
    lines = [vars(curve) | {"values": _known(curve.values)} for curve in found]
    return schemas.Curves.model_validate({"model": vars(model), "n": n.tolist(), "curves": lines})


def regimes(query: Annotated[schemas.RegimesQuery, Query()]) -> schemas.Regimes:
    """The sizes at which behaviour changes. Null means never, unless `note` says otherwise."""
    model = query.model()
    rows = [
        {name: value if isinstance(value, str) else _known(value) for name, value in row.items()}
        for row in tables.regime_rows(model, query.epsilon, query.max_gap)
    ]
    best = float(bayes_accuracy(model.d, model.mu, model.sigma, label_noise=model.label_noise))
    note = tables.NOISY_REGIMES if model.label_noise else ""
    return schemas.Regimes.model_validate({"model": vars(model), "bayes_accuracy": best, "regimes": rows, "note": note})


def gap_map(query: Annotated[schemas.MapQuery, Query()]) -> schemas.Map:
    """Where robust training has the larger loss gap, on a grid of n and epsilon."""
    model = query.model()
    with budget(MAX_TERMS):
        found = tables.gap_map(model, query.n_max, query.epsilon_max or 2.5 * model.mu, query.points)
    return schemas.Map.model_validate({"model": vars(model), **{name: _known(v) for name, v in vars(found).items()}})


def lay_over(body: schemas.OverlayBody) -> Overlay:
    """Predictions for measured points, their residuals in standard errors, and a verdict on them all."""
    model = vars(body.model())
    with budget(MAX_TERMS):
        return overlay(Measurement(**vars(point), **model) for point in body.points)
