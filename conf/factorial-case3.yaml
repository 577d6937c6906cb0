# The factorial paper's case 3: MVDR and the Zelinski post-filter.
feature_type: factorial-fbank
target: first
front_end: zelinski
compensation: none
