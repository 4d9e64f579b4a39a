"""Continue some text with a torch-rnn checkpoint, a character at a time.

python examples/sample_text.py checkpoint_1000.t7 "Little " --length 200
"""

import argparse

import numpy as np

import t7

parser = argparse.ArgumentParser()
parser.add_argument("checkpoint")
parser.add_argument("start")
parser.add_argument("--length", type=int, default=200)
parser.add_argument("--temperature", type=float, default=0.7, help="lower is more cautious")
parser.add_argument("--seed", type=int)
options = parser.parse_args()

model = t7.load_model(options.checkpoint).remember().forget()
if not options.start or not set(options.start) <= model.token_to_idx.keys():
    parser.error(f"start with some of the model's characters: {''.join(model.idx_to_token)!r}")

random = np.random.default_rng(options.seed)
text, unread = options.start, options.start
for _ in range(options.length):
    tokens = [model.token_to_idx[character] for character in unread]  # counted from 1
    scores = model.forward(np.array([tokens]))[0, -1] / options.temperature
    # The largest score after adding Gumbel noise is a draw from the softmax.
    unread = model.idx_to_token[np.argmax(scores + random.gumbel(size=len(scores)))]
    text += unread
print(text)
