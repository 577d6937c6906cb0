# DOLPHIN-FB at its fastest: features straight from the log-mel estimate.
feature_type: dolphin-fbank
direct: true
