from pathlib import Path

from lhotse import load_manifest

from lhotse_enh import Enhance, EnhanceFeatures, KaldiMatrices, PlainFbank, write_kaldi_data_dir

WRITERS = {
    "features": lambda cuts, out, **options: EnhanceFeatures(PlainFbank(), out, **options)(cuts),
    "audio": lambda cuts, out, **options: Enhance(PlainFbank(), out, **options)(cuts),
    "kaldi": lambda cuts, out, **options: write_kaldi_data_dir(cuts, out, PlainFbank(), **options),
}


def values(out: Path) -> list[tuple[str, bytes]]:
    if (out / "utt2spk").exists():
        return [(key, matrix.tobytes()) for key, matrix in KaldiMatrices(out / "feats.scp").items()]
    cuts = load_manifest(out / "cuts.jsonl.gz")
    return [(cut.id, (cut.load_features() if cut.has_features else cut.load_audio()).tobytes()) for cut in cuts]
