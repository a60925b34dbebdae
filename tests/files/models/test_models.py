import errno
import json
import os
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from svm_cvx import CertifiedSVC, InvalidProblemError, export_model, load_model, save_model
from svm_cvx.cli.main import app
from svm_cvx.files.models import archive
from tests.support import LINE, SIGNS, blobs


@pytest.fixture
def saved(tmp_path):
    save_model(CertifiedSVC().fit(LINE, SIGNS), tmp_path / "model.svm")
    return tmp_path / "model.svm"


def rewrite(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    document = json.loads(members["model.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as target:
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            target.writestr(name, content)


@pytest.mark.parametrize(
    ("model", "convert"),
    [
        (CertifiedSVC(class_weight={"a": 2}), np.asarray),
        (CertifiedSVC(kernel="rbf"), sp.csr_array),
        (CertifiedSVC(kernel="precomputed"), lambda X: X @ X.T),
        (CertifiedSVC(kernel="laplacian", loss="logistic", multiclass="ovr"), np.asarray),
        (
            make_pipeline(StandardScaler(), CertifiedSVC(kernel="poly")),
            lambda X: pd.DataFrame(X, columns=list("wxyz")),
        ),
    ],
)
def test_round_trip(model, convert, tmp_path):
    X, y = convert(blobs()[0]), pd.Series(list("abc") * 20)
    save_model(model.fit(X, y), tmp_path / "model.svm")
    again = load_model(tmp_path / "model.svm")
    np.testing.assert_array_equal(again.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
    assert repr(again) == repr(model)
    first, second = (m[-1] if hasattr(m, "steps") else m for m in (model, again))
    for before, after in zip(first.solutions_, second.solutions_, strict=True):
        assert before.certificate == after.certificate
        np.testing.assert_array_equal(before.alpha, after.alpha)


def test_damage_anywhere_is_reported_or_harmless(saved):
    whole, refused = saved.read_bytes(), 0
    for at in range(0, len(whole), 29):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            saved.write_bytes(damaged)
            try:
                np.testing.assert_allclose(
                    load_model(saved).decision_function(LINE), [-2, -1, 1, 3]
                )
            except InvalidProblemError:
                refused += 1
    assert refused > len(whole) / 29


def test_newer_and_oversized_files_are_refused(saved, monkeypatch):
    rewrite(saved, lambda document: document.update(version=archive.VERSION + 1))
    with pytest.raises(InvalidProblemError, match="Upgrade"):
        load_model(saved)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InvalidProblemError, match="limit"):
        load_model(saved)


def test_verify_does_not_trust_the_file(saved, tmp_path):
    (tmp_path / "line").write_text("-1 1:0\n-1 1:1\n1 1:3\n1 1:5\n")
    command = ["verify", str(saved), str(tmp_path / "line")]
    assert CliRunner().invoke(app, command).exit_code == 0
    rewrite(saved, lambda document: document["fit"]["solutions"][0].update(b=5))
    assert CliRunner().invoke(app, command).exit_code == 1


@pytest.mark.parametrize(
    "code", [{"kernel": lambda A, B: A @ B.T}, {"constraints": lambda w, b: [w >= 0]}]
)
def test_a_model_with_code_is_refused(code, tmp_path):
    with pytest.raises(InvalidProblemError, match="callable"):
        save_model(CertifiedSVC(**code).fit(LINE, SIGNS), tmp_path / "model.svm")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_earlier_file(saved, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(InvalidProblemError, match="No space"):
        save_model(CertifiedSVC(C=2).fit(LINE, SIGNS), saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_a_kill_leaves_the_earlier_file(saved):
    before = saved.read_bytes()
    script = (
        "import os, sys, numpy, svm_cvx; model = svm_cvx.load_model(sys.argv[1]); "
        "numpy.save = lambda *_, **__: os.kill(os.getpid(), 9); "
        "svm_cvx.save_model(model, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, saved]).returncode == -9
    assert saved.read_bytes() == before


WRITERS = [save_model, lambda model, path: export_model(model, path, format="libsvm")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs the modes of POSIX")
@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_a_new_one_gets_the_usual_one(write, mode, saved, tmp_path):
    (tmp_path / "usual").touch()
    assert saved.stat().st_mode == (tmp_path / "usual").stat().st_mode
    saved.chmod(mode)
    (tmp_path / "link").symlink_to(saved)
    write(CertifiedSVC(C=2).fit(LINE, SIGNS), tmp_path / "link")
    assert stat.S_IMODE(saved.stat().st_mode) == mode
    assert (tmp_path / "link").is_symlink()


@pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes")
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    (tmp_path / "same pipe").hardlink_to(pipe)  # which frees the reader if the pipe is replaced
    with ThreadPoolExecutor() as pool:
        received = pool.submit((tmp_path / "same pipe").read_bytes)
        with (tmp_path / "same pipe").open("wb"):
            save_model(CertifiedSVC().fit(LINE, SIGNS), pipe)
        (tmp_path / "model.svm").write_bytes(received.result())
    assert pipe.is_fifo()
    assert load_model(tmp_path / "model.svm").predict(LINE).tolist() == SIGNS.tolist()
