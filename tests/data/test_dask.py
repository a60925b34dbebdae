import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.cli.main import app
from svm_cvx.data import dask_rows
from tests.support import blobs

CHUNKS = (900, 0, 2_300, 7, 2_793)

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    shape = {"n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **shape) as local:
        yield local


@pytest.fixture
def client(cluster):
    with Client(cluster) as connection:
        connection.wait_for_workers(2)
        yield connection


def sorted_data():
    X, y = blobs(sum(CHUNKS))
    order = np.argsort(y)
    return X[order] + [0, 1e6, 0, 0], np.where(y[order] > 0, "yes", "no")


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"sample_weight": np.arange(sum(CHUNKS)) % 3, "class_weight": "balanced"},
        {"loss": "logistic", "l1_ratio": 0.5},
        {"loss": "squared_hinge"},
        {"loss": "exponential", "constraints": lambda w, b: [w[0] <= 0]},
        {"l1_ratio": 1, "C": 0.01, "constraints": lambda w, b: [w[0] <= 0]},
    ],
)
def test_cluster_matches_memory(client, model):
    X, y = sorted_data()
    lazy = solve(SVCProblem(da.from_array(X, (CHUNKS, 2)), da.from_array(y, 1_000), **model))
    eager = solve(SVCProblem(X, y, **model))
    assert lazy.objective == pytest.approx(eager.objective, rel=1e-6)
    assert all(isinstance(v, da.Array) for v in (lazy.alpha, lazy.slack, lazy.roles, lazy.support))
    np.testing.assert_allclose(lazy.slack.compute(), eager.slack, atol=0.02)
    assert (lazy.predict(da.from_array(X, 999)).compute() == eager.predict(X)).mean() > 0.999


def bytes_received(monkeypatch):
    received, fetch = [], dask_rows.fetch

    def counting(carrier):
        found = fetch(carrier)
        received.append(len(pickle.dumps(found)))
        return found

    monkeypatch.setattr(dask_rows, "fetch", counting)
    return received


def test_the_client_receives_only_a_sliver_of_a_large_X(monkeypatch):
    X, y = blobs(200_000, 10)
    # X is to the client's allowance as 8 GB would be to the real one.
    monkeypatch.setattr(dask_rows, "_LOCAL_ENTRIES", X.size // 1_000)
    received = bytes_received(monkeypatch)
    solution = solve(SVCProblem(da.from_array(X, (50_000, 10)), y))
    assert solution.objective == pytest.approx(solve(SVCProblem(X, y)).objective, rel=1e-6)
    assert sum(received) < X.nbytes / 50


def test_the_client_never_receives_more_than_its_allowance_at_once(monkeypatch):
    X, y = blobs(1_000_000, 20)
    received = bytes_received(monkeypatch)
    assert solve(SVCProblem(da.from_array(X, (250_000, 20)), y)).status == "certified"
    assert max(received) < 10e6  # 8 MB of rows, with their signs and costs


@pytest.mark.parametrize(("seed", "C"), [(0, 1), (1, 0.01), (2, 100)])
def test_a_solve_takes_under_fifty_round_trips(seed, C):
    X, y = blobs(300_000, 20, seed)
    trips = []

    def counting(graph, keys, **options):
        trips.append(None)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=counting):
        solution = solve(SVCProblem(da.from_array(X, (50_000, 20)), da.from_array(y, 50_000), C))
    assert solution.objective == pytest.approx(solve(SVCProblem(X, y, C)).objective, rel=1e-6)
    assert 0 < len(trips) < 50


def test_bad_lazy_data_names_the_row():
    X, y = blobs(100)
    X[77, 2] = np.nan
    with pytest.raises(svm_cvx.InvalidProblemError, match="row 77, column 2"):
        SVCProblem(da.from_array(X, 30), y)
    with pytest.raises(svm_cvx.UnsupportedError, match="linear kernel"):
        SVCProblem(da.from_array(X, 30), y, kernel="rbf")


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    X, y = sorted_data()
    problem = SVCProblem(da.from_array(X, (CHUNKS, 4)), y)
    monkeypatch.setattr(dask_rows, "_LOCAL_ENTRIES", 0)  # so that the workers hold the copies
    calm, calls, fetch = solve(problem), [], dask_rows.fetch
    victim = next(iter(client.run(os.getpid).values()))

    def killing(carrier):
        calls.append(None)
        if len(calls) == 12:
            os.kill(victim, signal.SIGKILL)
        return fetch(carrier)

    monkeypatch.setattr(dask_rows, "fetch", killing)
    shaken = solve(problem)
    assert len(calls) > 12
    assert (shaken.objective, list(shaken.w)) == (calm.objective, list(calm.w))


def test_parquet_folder_through_frames_and_the_command(client, tmp_path):
    X, y = sorted_data()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    folder, model = str(tmp_path / "rows"), str(tmp_path / "model.svm")
    dd.from_pandas(frame, npartitions=3).to_parquet(folder)
    lazy, expected = dd.read_parquet(folder), solve(SVCProblem(X, y, loss="logistic")).objective
    assert solve(
        SVCProblem(lazy[list("abcd")], lazy["y"], loss="logistic")
    ).objective == pytest.approx(expected)
    where = ["--scheduler", client.scheduler.address]
    for command in (
        ["fit", folder, "-o", model, "--standardize", *where],
        ["verify", model, folder, *where],
        ["verify", model, folder],
        ["predict", model, folder],
        ["path", folder, "--Cs", "0.1,1", "--scheduler", "threads"],
        ["compare", folder, "--solver", "piqp", "--scheduler", "threads"],
    ):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("backend", ["dask", "loky"])
def test_parallel_studies_equal_serial_ones_with_a_registered_solver(client, backend):
    def mine(problem, tol, time_limit):
        found = svm_cvx.solve(problem, tol=tol)
        return {"w": found.w, "b": found.b, "alpha": found.alpha}

    svm_cvx.register_solver("mine", mine)
    X, y = blobs()
    problem = SVCProblem(X, y)

    def studies(n_jobs):
        common = {"solver": "mine", "n_jobs": n_jobs}
        return [
            svm_cvx.compare(problem, solvers=["mine", "piqp"], n_jobs=n_jobs).table.drop(
                columns="seconds"
            ),
            svm_cvx.regularization_path(problem, [0.1, 1], cv=3, **common).table,
            svm_cvx.compare_losses(
                X, y, losses=["hinge"], noise=[0.1], seeds=2, Cs=[1], **common
            ).table,
            pd.DataFrame(svm_cvx.CertifiedSVC(**common).fit(X, np.arange(60) % 3).coef_),
        ]

    serial = studies(None)
    with joblib.parallel_config(backend):
        for ours, theirs in zip(studies(2), serial, strict=True):
            pd.testing.assert_frame_equal(ours, theirs)
