"""A bank of filters, relu and 2x2 max pooling in PyTorch. Arguments: IMAGE BANK OUTPUT"""

import sys

import numpy as np
import torch
from torch.nn import functional

image_file, bank_file, output = sys.argv[1:]

# Channels last is several times faster on a CPU than the default layout.
with torch.inference_mode():
    image = torch.from_numpy(np.load(image_file))[None, None].to(memory_format=torch.channels_last)
    bank = torch.from_numpy(np.load(bank_file))[:, None].to(memory_format=torch.channels_last)
    features = functional.conv2d(image, bank).relu_()
    np.save(output, functional.max_pool2d(features, 2)[0].contiguous().numpy())
