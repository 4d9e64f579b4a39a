import pytest
from numpy.testing import assert_array_equal

import t7
from t7 import nn
from tests.recipes.networks import chain, noise_picture, pixels_of

BATCH = pixels_of(noise_picture(4, 4, 4))[None]


def overrunning():
    norms = nn.SpatialBatchNormalization(4), nn.ReLU(), nn.SpatialBatchNormalization(2)
    return chain(*norms, nn.SpatialConvolution(4, 1, 1, 1)).training()


def test_a_narrow_layer_reads_on_into_the_flat_storage(tmp_path):
    model = overrunning()
    flat, _ = model.getParameters()
    flat[...] = range(len(flat))
    t7.save(tmp_path / "flat.t7", model)
    loaded = t7.load(tmp_path / "flat.t7")
    assert_array_equal([loaded[2].weight, loaded[2].bias], [[8, 9, 10, 11], [10, 11, 12, 13]])
    assert loaded.forward(BATCH).shape == (1, 1, 4, 4)


def test_such_a_network_uses_the_batch_in_both_modes_and_no_other_does(tmp_path):
    model = chain(nn.SpatialBatchNormalization(4), overrunning()).training()
    model.getParameters()
    t7.save(tmp_path / "old.t7", {"early": model, "sound": nn.SpatialBatchNormalization(4)})
    t7.save(tmp_path / "new.t7", t7.load(tmp_path / "old.t7"))
    expected = t7.load(tmp_path / "old.t7")["early"].forward(BATCH)
    for path in tmp_path.iterdir():
        assert_array_equal(t7.load_model(path, "early").forward(BATCH), expected)
        assert t7.load_model(path, "sound").track_running_stats


def test_without_such_a_storage_it_stays_an_error(tmp_path):
    t7.save(tmp_path / "apart.t7", overrunning())
    with pytest.raises(t7.T7Error, match=r"model\[2\]"):
        t7.load(tmp_path / "apart.t7").forward(BATCH)
