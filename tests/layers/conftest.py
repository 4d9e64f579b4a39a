import pytest

from t7.layers import registry


@pytest.fixture
def scratch_registry():
    """Forgets the classes that a test registers."""
    before = {name: list(meanings) for name, meanings in registry.CLASSES.items()}
    yield
    registry.CLASSES.clear()
    registry.CLASSES.update(before)
