# The factorial paper's case 6: case 3, then the factorial model with both metrics.
feature_type: factorial-fbank
target: first
front_end: zelinski
compensation: aliasing+density
num_gaussians: 256
num_noise_gaussians: 1
temperature: 1
