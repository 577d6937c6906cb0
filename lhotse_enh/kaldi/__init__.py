"""Kaldi's archives, data directories and GMM files."""

from lhotse_enh.kaldi.ark import ArkWriter, KaldiMatrices
from lhotse_enh.kaldi.data_dir import write_kaldi_data_dir
from lhotse_enh.kaldi.diag_gmm import read_diag_gmm, write_diag_gmm

__all__ = ["ArkWriter", "KaldiMatrices", "read_diag_gmm", "write_diag_gmm", "write_kaldi_data_dir"]
