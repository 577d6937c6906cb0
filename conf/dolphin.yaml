# DOLPHIN-FB as it recognises best. These are the defaults.
feature_type: dolphin-fbank
