"""Programs written against release 0.1.0 keep working, and what they pickled still opens."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import svm_cvx
from tests import surface

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "surface-0.1.0.json").read_text())


@pytest.fixture(scope="module")
def today():
    return surface.surface()


@pytest.fixture
def pickled():
    return pickle.loads((FIXTURES / "objects-0.1.0.pickle").read_bytes())


def served_by(items):
    """An option that can be repeated can also be given once."""
    return {*items, *(item.replace("repeatable=True", "repeatable=False") for item in items)}


@pytest.mark.parametrize("part", ["names", "members", "commands", "declarations"])
def test_nothing_released_is_gone(part, today):
    gone = {
        key: set(items) - served_by(today[part].get(key, ()))
        for key, items in RELEASED[part].items()
    }
    assert not {key: items for key, items in gone.items() if items}


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_signature_gains_only_keyword_arguments_with_defaults(name, today):
    released, current = RELEASED["signatures"][name], today["signatures"][name]
    # A call that had to pass an argument still works once that argument has a default.
    required = {
        tuple(parameter[:2]): parameter for parameter in released if "_empty" in parameter[2]
    }
    current = [required.get(tuple(parameter[:2]), parameter) for parameter in current]
    assert [parameter for parameter in current if parameter in released] == released
    for parameter in current:
        if parameter not in released and not parameter[0].startswith("_"):
            assert parameter[1] == "KEYWORD_ONLY"
            assert "_empty" not in parameter[2]


def test_a_pickled_classifier_scores_as_it_did(pickled):
    for model, scores in pickled["models"]:
        np.testing.assert_allclose(model.decision_function(pickled["X"]), scores, atol=1e-12)
        assert model.fit_status_ == 0


def test_a_pickled_classifier_can_be_saved_as_a_model_file(pickled, tmp_path):
    model, scores = pickled["models"][1]
    svm_cvx.save_model(model, tmp_path / "model.svm")
    loaded = svm_cvx.load_model(tmp_path / "model.svm")
    np.testing.assert_allclose(loaded.decision_function(pickled["X"]), scores, atol=1e-12)


def test_a_pickled_problem_has_the_optimum_of_its_pickled_solution(pickled):
    for problem, solution in pickled["solved"]:
        again = svm_cvx.solve(problem, start=solution)
        assert again.objective == pytest.approx(solution.objective, rel=1e-6)
        assert list(again.roles) == list(solution.roles)
        assert list(again.support) == list(solution.support)


@pytest.mark.parametrize(
    "name",
    [
        "model.losses.Loss",  # the base of a user's loss, which cloudpickle stores whole
        "model.constraints.Constraints",
        "model.dask_rows.DaskRows",
        "model.dask_rows._Chunks",
        "model.kernels.Precomputed",
        "model.losses.ZeroOne",
        "files.dataset.Dataset",
        "files.dataset.Encoding",
        "studies.auditing.Audit",
        "studies.comparison.Comparison",
        "studies.losses.LossComparison",
        "studies.path.RegularizationPath",
    ],
)
def test_the_other_classes_are_found_where_the_release_pickled_them(name):
    module, _, attribute = f"svm_cvx.{name}".rpartition(".")
    found = pickle.Unpickler(io.BytesIO()).find_class(module, attribute)
    assert found.__name__ == attribute.lstrip("_")
