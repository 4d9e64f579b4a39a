"""The two things that Torch7's training mode turns on, as separate switches."""

from t7.recipes.recipe import Recipe
from t7.runtime.module import Module


def set_modes(model: Module, recipe: Recipe) -> Module:
    """Put the model in evaluate mode, but for what the recipe keeps as in training."""
    for module in model.evaluate().listModules():
        if "BatchNormalization" in module.typename:
            module.train = recipe.batch_statistics
        elif "Dropout" in module.typename:
            module.train = recipe.dropout
    return direct_noise(model, recipe)


def direct_noise(model: Module, recipe: Recipe) -> Module:
    """texture_nets' files do not say that their noise goes into the planes beyond the picture's."""
    for module in model.findModules("nn.GenNoise") if recipe.extra_channels else ():
        if vars(module).keys().isdisjoint({"num_planes", "behaviour"}):
            module.behaviour = "fill"
    return model
