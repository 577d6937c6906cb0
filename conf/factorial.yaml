# The factorial model as it recognises best. These are the defaults.
feature_type: factorial-fbank
