# DOLPHIN-HS with the paper's exact settings: the search runs on all 801 bins.
feature_type: dolphin-fbank
target: front
stft_length: 0.1
stft_shift: 0.025
num_bands: 40
num_gaussians: 256
num_location_components: 4
iterations: 5
temperature: 0 # the best Gaussian
additions: false
variant: hs
