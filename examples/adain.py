"""Paint a photo in the style of any picture, with AdaIN-style's encoder and decoder.

python examples/adain.py vgg_normalised.t7 decoder.t7 photo.jpg style.jpg painted.png
"""

import sys

import t7

STRENGTH = 1.0  # 0 keeps the photo as it is

encoder_file, decoder_file, photo, style, output = sys.argv[1:]
# The decoder was trained on relu4_1, the encoder's 31st layer.
encode = t7.Pipeline(encoder_file, overrides={"size": "^512", "layer": "model[30]"})
decode = t7.Pipeline(decoder_file, overrides={"output": "picture"})

content, manner = (result.output[None] for result in encode.map([photo, style]))
mixed = t7.nn.AdaptiveInstanceNormalization(content.shape[1]).forward([content, manner])
decode(STRENGTH * mixed + (1 - STRENGTH) * content).save(output)
