"""One convolutional layer in PyTorch. Arguments: FEATURES BANK OUTPUT"""

import sys

import numpy as np
import torch

features, bank = (torch.from_numpy(np.load(name)) for name in sys.argv[1:3])
with torch.inference_mode():
    np.save(sys.argv[3], torch.nn.functional.conv2d(features[None], bank)[0].numpy())
