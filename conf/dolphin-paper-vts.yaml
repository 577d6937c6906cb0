# The DOLPHIN paper's baseline VTS: steady noise, no location.
feature_type: dolphin-fbank
target: front
stft_length: 0.1
stft_shift: 0.025
num_bands: 40
num_gaussians: 256
num_location_components: 4
additions: false
variant: vts
