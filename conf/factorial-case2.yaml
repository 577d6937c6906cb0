# The factorial paper's case 2: MVDR.
feature_type: factorial-fbank
target: first
front_end: mvdr
compensation: none
