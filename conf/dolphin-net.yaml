# DOLPHIN with a network as its spectral prior, with its defaults.
feature_type: dolphin-net-fbank
