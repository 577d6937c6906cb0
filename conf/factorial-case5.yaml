# The factorial paper's case 5: case 3, then the factorial model with the aliasing metric.
feature_type: factorial-fbank
target: first
front_end: zelinski
compensation: aliasing
num_gaussians: 256
num_noise_gaussians: 1
temperature: 1
