"""How far apart OpenFace puts two faces: from 0 for the same picture up to 4.

Crop and align the faces first, as OpenFace's own tools do.

python examples/compare_faces.py nn4.small2.v1.t7 one.png other.png
"""

import sys

import t7

model_file, *faces = sys.argv[1:]
first, second = (result.output for result in t7.Pipeline(model_file, recipe="openface").map(faces))
print(f"{((first - second) ** 2).sum():.3f}")
