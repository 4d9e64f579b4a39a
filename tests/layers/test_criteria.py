import numpy as np
import pytest

import t7
from t7 import nn
from t7.runtime.nested import leaves
from tests.gradients import assert_true_gradient

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, 4, 5))
SIGNS, CHANCES, WEIGHTS = np.sign(Y), rng.random((4, 5)), rng.random(5) + 0.5
CLASSES = np.array([2, 5, 1, 2])
LISTS = np.array([[3, 1, 0, 2, 0], [0, 0, 0, 0, 0], [5, 4, 3, 2, 1], [2, 0, 0, 0, 0]])
MAPS, MASKS = rng.standard_normal((2, 5, 3, 2)), rng.integers(1, 6, (2, 3, 2))

# The class, its arguments, input and target; PyTorch's function and its arguments.
TWINS = [
    ("AbsCriterion", {}, X, Y, "l1_loss", {}),
    ("MSECriterion", {}, X, Y, "mse_loss", {}),
    ("SmoothL1Criterion", {}, X, Y, "smooth_l1_loss", {}),
    ("DistKLDivCriterion", {}, X, CHANCES * (SIGNS > 0), "kl_div", {}),
    ("SoftMarginCriterion", {}, X, SIGNS, "soft_margin_loss", {}),
    ("HingeEmbeddingCriterion", {"margin": 0.5}, X, SIGNS, "hinge_embedding_loss", {"margin": 0.5}),
    ("BCECriterion", {"weights": WEIGHTS}, CHANCES, 1 - CHANCES, "binary_cross_entropy", {}),
    ("MultiLabelSoftMarginCriterion", {}, X, CHANCES, "binary_cross_entropy_with_logits", {}),
    ("ClassNLLCriterion", {"ignoreIndex": 2}, X, CLASSES, "nll_loss", {"ignore_index": 1}),
    ("SpatialClassNLLCriterion", {"weights": WEIGHTS}, MAPS, MASKS, "nll_loss", {}),
    ("CrossEntropyCriterion", {"weights": WEIGHTS}, X, CLASSES, "cross_entropy", {}),
    ("MultiMarginCriterion", {"p": 2}, X, CLASSES, "multi_margin_loss", {"p": 2}),
    ("MultiLabelMarginCriterion", {}, X, LISTS, "multilabel_margin_loss", {}),
    ("CosineEmbeddingCriterion", {}, [X, Y], SIGNS[:, 0], "cosine_embedding_loss", {}),
    ("MarginRankingCriterion", {}, [X[0], Y[0]], SIGNS[1], "margin_ranking_loss", {"margin": 1}),
]
twins = pytest.mark.parametrize("twin", TWINS, ids=lambda twin: twin[0])


@twins
@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.filterwarnings("ignore:reduction")
def test_losses_and_gradients_are_pytorchs(twin, reduce):
    torch = pytest.importorskip("torch")
    name, options, input, target, function, their_options = twin
    inputs = [torch.tensor(x, requires_grad=True) for x in leaves(input)]
    if "weights" in options:
        their_options = their_options | {"weight": torch.tensor(options["weights"])}
    expected = getattr(torch.nn.functional, function)(
        *inputs,
        torch.tensor(target - 1 if target.dtype.kind == "i" else target),
        reduction="mean" if reduce else "none",
        **their_options,
    )
    weighting = rng.standard_normal(expected.shape)
    expected.backward(torch.tensor(weighting))

    criterion = getattr(nn, name)(**options, reduce=reduce)
    loss = criterion.forward(input, target)
    assert np.shape(loss) == expected.shape
    np.testing.assert_allclose(loss, expected.detach(), atol=1e-9)
    gradient = criterion.backward(input, target, weighting)
    np.testing.assert_allclose(np.ravel(gradient), np.ravel([x.grad for x in inputs]), atol=1e-8)


@twins
def test_float32_inputs_give_a_float_and_float32_gradients(twin):
    name, options, input, target, *_ = twin
    criterion = getattr(nn, name)(**options)
    exact = criterion.forward(input, target)
    single = list(np.float32(input)) if isinstance(input, list) else np.float32(input)
    loss = criterion.forward(single, target)
    assert type(loss) is float
    assert loss == criterion.output == pytest.approx(exact, rel=1e-5)
    assert np.asarray(criterion.backward(single, target)).dtype == np.float32


def test_backward_follows_its_arguments_whatever_ran_before():
    criterion = nn.MSECriterion(False)
    np.testing.assert_allclose(criterion.backward(X, Y), 2 * (X - Y))
    np.testing.assert_allclose(criterion.backward(X, 2 * Y), 2 * (X - 2 * Y))
    assert criterion.gradInput.shape == X.shape


def test_the_parts_of_a_composite_keep_their_own_losses():
    both = nn.MultiCriterion().add(nn.MSECriterion(), 0.5).add(nn.AbsCriterion())
    parts = [np.mean((X - Y) ** 2), np.mean(abs(X - Y))]
    assert both.clone().forward(X, Y) == both(X, Y) == pytest.approx(0.5 * parts[0] + parts[1])
    assert [part.output for part in both.criterions] == pytest.approx(parts)


def test_a_batch_that_is_all_ignored_has_no_loss():
    criterion = nn.ClassNLLCriterion(None, True, 3)
    scores = np.full((2, 4), -np.inf)
    assert criterion.forward(scores, np.array([3, 3])) == 0
    assert not criterion.backward(scores, np.array([3, 3])).any()


def test_size_average_can_be_set_on_cross_entropy_or_on_its_nll():
    outer, inner = nn.CrossEntropyCriterion(), nn.CrossEntropyCriterion()
    mean = outer.forward(X, CLASSES)
    outer.sizeAverage = inner.nll.sizeAverage = False
    assert outer(X, CLASSES) == inner(X, CLASSES) == pytest.approx(4 * mean)


def test_a_saturated_right_answer_gives_bce_no_gradient():
    assert not nn.BCECriterion().backward(np.array([0.0, 1.0]), np.array([0.0, 1.0])).any()


def test_the_simplex_is_regular():
    criterion = nn.ClassSimplexCriterion(5)
    corners = criterion.simplex
    np.testing.assert_allclose(corners @ corners.T, np.eye(5) * 1.25 - 0.25, atol=1e-12)
    assert criterion.getTopPrediction(corners).tolist() == [1, 2, 3, 4, 5]
    assert criterion.forward(corners[2], 3) == 0


def test_a_criterion_is_a_graph_node_that_gives_its_target_no_gradient():
    input, target = nn.Identity()(), nn.Identity()()
    graph = nn.gModule([input, target], [nn.MSECriterion(False)([input, target])])
    np.testing.assert_allclose(graph.forward([X, Y]), [np.sum((X - Y) ** 2)])
    np.testing.assert_allclose(graph.backward([X, Y], np.array([3.0])), [6 * (X - Y), 0 * Y])


def test_criterion_table_takes_no_notice_of_grad_output():
    table = nn.CriterionTable(nn.MSECriterion(False))
    table.forward([X, Y])
    np.testing.assert_allclose(table.backward([X, Y])[0], 2 * (X - Y))


def test_criteria_without_a_target_have_true_gradients():
    assert_true_gradient(nn.ModuleFromCriterion(nn.L1Cost()), [X.copy()])
    assert_true_gradient(nn.ModuleFromCriterion(nn.DistanceRatioCriterion()), [[X + 0, Y + 0]])


@pytest.mark.parametrize(
    ("criterion", "input", "target", "message"),
    [
        (nn.ClassNLLCriterion(), X, CLASSES - 1, r"index 0 is outside 1\.\.5"),
        (nn.ClassNLLCriterion(WEIGHTS[:3]), X, CLASSES, "expected 5 class weights"),
        (nn.MSECriterion(), X, Y[0], "does not fit a target of shape"),
        (nn.MSECriterion(), X, None, "expected a tensor"),
        (nn.BCECriterion(), X, CHANCES, "is a Sigmoid missing"),
        (nn.SpatialClassNLLCriterion(), MAPS, MASKS.swapaxes(1, 2), "expected NxCxHxW"),
        (nn.ParallelCriterion().add(nn.L1Cost()).add(nn.L1Cost()), [X], [Y], "table of 2"),
    ],
)
def test_bad_input_is_named(criterion, input, target, message):
    with pytest.raises(t7.T7Error, match=message):
        criterion.forward(input, target)
