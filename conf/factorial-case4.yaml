# The factorial paper's case 4: case 3, then plain VTS.
feature_type: factorial-fbank
target: first
front_end: zelinski
compensation: vts
num_gaussians: 256
num_noise_gaussians: 1
temperature: 1
