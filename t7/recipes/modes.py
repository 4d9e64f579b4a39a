"""The things that Torch7's training mode turns on, as separate switches."""

from t7.recipes.recipe import Recipe
from t7.runtime.module import Module


def set_modes(model: Module, recipe: Recipe) -> Module:
    """Put the model in evaluate mode, but for what the recipe keeps as in training."""
    kept = {"batch_statistics": recipe.batch_statistics, "dropout": recipe.dropout}
    for module in model.evaluate().listModules():
        if module.train_effect and kept.get(module.train_effect):
            module.train = True
    return direct_noise(model, recipe)


def set_training_mode(model: Module) -> Module:
    """Training mode, in which the model still gives the outputs that its recipe describes."""
    for module in model.training().listModules():
        if module.train_effect == "extra_outputs":
            module.train = False
    return model


def mixes_samples(model: Module) -> bool:
    """Whether, in its present mode, a sample's result depends on the others in its batch."""
    normalisers = (m for m in model.listModules() if m.train_effect == "batch_statistics")
    return any(m.train or not getattr(m, "track_running_stats", True) for m in normalisers)


def direct_noise(model: Module, recipe: Recipe) -> Module:
    """Tell the layers that draw noise if the input has planes to spare for it."""
    for module in model.listModules() if recipe.extra_channels else ():
        if hasattr(type(module), "use_extra_planes"):
            module.use_extra_planes()
    return model
