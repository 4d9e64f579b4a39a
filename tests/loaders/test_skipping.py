"""Loading a class as the identity."""

import pytest

import t7
from t7.loaders.loading import load_checkpoint
from t7.loaders.modules.building import Skipped
from tests.loaders.stored import file_of, linear, sequence, stored


def skipping(network, name):
    return load_checkpoint(file_of(network), skipped=Skipped([name])).model


@pytest.mark.parametrize(
    ("field", "held"),
    [("trunk", linear()), ("heads", {"a": [sequence(linear())]}), ("modules", [stored("nn.Abs")])],
)
def test_a_class_that_holds_a_network_is_not_skipped(field, held):
    with pytest.raises(t7.T7Error, match=rf"modules\[2\] \(lab.Wrapper\).* its {field};"):
        skipping(sequence(linear(), stored("lab.Wrapper", **{field: held})), "Wrapper")


def test_a_loss_with_layers_of_its_own_is():
    loss = stored("nn.StyleLoss", gram=sequence(stored("nn.MM")), crit=stored("nn.MSECriterion"))
    assert skipping(sequence(linear(), loss), "StyleLoss")[1].typename == "nn.Identity"


def test_so_is_a_layer_that_only_refers_to_others():
    network = sequence(linear(), stored("lab.Logger"))
    network.modules[1].fields |= {"watched": network.modules[0], "owner": network}
    assert skipping(network, "Logger")[1].typename == "nn.Identity"
