import numpy as np
import pytest

import t7
from t7 import nn
from t7.recipes.recipe import Recipe
from tests.training.samples import classifier, finetune, interrupted, numbers_in, trunk

pytest.importorskip("torch")


def trained(path):
    return numbers_in(t7.load_model(path.with_suffix(".last.t7")))


@pytest.mark.parametrize(("freeze", "item"), [(None, 0), ("trunk", 0), (1, 2)])
def test_a_device_learns_what_the_kernels_learn(freeze, item, tmp_path, data, out):
    model, head = trunk().add(nn.View(384)), nn.Linear(384, 3)
    model.add(nn.ConcatTable().add(nn.Tanh()).add(head) if item else head)
    recipe, own = Recipe(size="8x8", item=item), tmp_path / "own.t7"
    options = {"recipe": recipe, "epochs": 2, "optimizer": "sgd", "freeze": freeze}
    expected = finetune(model, data, own, **options)
    result = finetune(model, data, out, device="cpu", **options)
    assert result.best.val_loss == pytest.approx(expected.best.val_loss, rel=1e-4)
    np.testing.assert_allclose(trained(out), trained(own), atol=1e-5)


def test_dropout_on_a_device_resumes_to_the_same_weights(tmp_path, data, out):
    options, whole = {"overrides": {"size": "8x8"}, "epochs": 2, "device": "cpu"}, tmp_path / "w.t7"
    finetune(classifier(), data, whole, **options)
    interrupted(3, classifier(), data, out, **options)
    finetune(classifier(), data, out, resume=True, **options)
    np.testing.assert_array_equal(trained(out), trained(whole))
