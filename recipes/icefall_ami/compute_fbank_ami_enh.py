#!/usr/bin/env python3
"""Computes enhanced fbank features of AMI's or AliMeeting's array audio, in place of icefall's GSS stage.

It looks for the corpus's mdm manifests in data/manifests, and writes cuts_PART_gss.jsonl.gz beside them,
the names that the recipe reads. The features are saved in data/fbank. Run it again to resume.
"""

import argparse
import logging
from pathlib import Path

from lhotse import CutSet, LilcomChunkyWriter, load_manifest
from lhotse.utils import is_module_available

from lhotse_enh.corpus import CorpusError
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import METHODS, make_extractor
from lhotse_enh.transforms import EnhanceFeatures

CORPORA = {  # by the prefix of its manifests: its name in 'lhotse prepare', and its parts
    "ami": ("ami", ["train", "dev", "test"]),
    "alimeeting": ("ali-meeting", ["train", "eval", "test"]),
}


def get_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--manifest-dir", type=Path, default=Path("data/manifests"), help="Manifests, in and out.")
    parser.add_argument("--fbank-dir", type=Path, default=Path("data/fbank"), help="Where features are saved.")
    parser.add_argument("--corpus", choices=CORPORA, help="Needed only if the manifests of both are there.")
    parser.add_argument("--parts", nargs="+", help="Some parts of the corpus, in place of all three.")
    parser.add_argument("--method", choices=METHODS, help="The enhancement method.")
    parser.add_argument("--config", type=Path, help="A YAML file of its settings.")
    parser.add_argument("--num-channels", type=int, default=8, help="Use the first so many: 8 is the first array.")
    parser.add_argument("--context", type=float, default=10.0, help="Seconds heard on each side of a segment.")
    parser.add_argument("--perturb-speed", action=argparse.BooleanOptionalAction, default=True, help="For train.")
    parser.add_argument("--num-jobs", type=int, default=1, help="Worker processes.")
    return parser.parse_args(argv)


def corpus_in(folder: Path) -> str:
    found = [corpus for corpus in CORPORA if any(folder.glob(f"{corpus}-mdm_recordings_*"))]
    if not found:
        raise InputError(f"{folder}: no mdm manifests of AMI or AliMeeting; run 'lhotse prepare' with --mic mdm first")
    if len(found) > 1:
        raise InputError(f"{folder}: it has the manifests of {' and '.join(found)}; pick one with --corpus")
    return found[0]


def compute_fbank_ami_enh(args: argparse.Namespace) -> None:
    if not is_module_available("lilcom"):
        raise InputError("icefall's features are stored with lilcom; install lhotse-enh[lilcom]")
    extractor = make_extractor(args.method, args.config, num_mel_bins=80)
    corpus, kinds = args.corpus or corpus_in(args.manifest_dir), ("recordings", "supervisions")
    recipe, parts = CORPORA[corpus]
    manifests = {
        part: {kind: args.manifest_dir / f"{corpus}-mdm_{kind}_{part}.jsonl.gz" for kind in kinds}
        for part in args.parts or parts
    }
    for path in (path for paths in manifests.values() for path in paths.values() if not path.is_file()):
        raise InputError(f"{path}: no such file; run 'lhotse prepare {recipe} --mic mdm' first")

    failures = []
    for part, paths in manifests.items():
        logging.info(f"Processing {part}")
        meetings = CutSet.from_manifests(**{kind: load_manifest(path) for kind, path in paths.items()})
        meetings = CutSet([cut.with_channels(cut.channel[: args.num_channels]) for cut in meetings])
        if part == "train" and args.perturb_speed:
            meetings = meetings + meetings.perturb_speed(0.9) + meetings.perturb_speed(1.1)
        storage_path = args.fbank_dir / f"feats_{part}_gss"
        options = {"per_supervision": True, "context": args.context, "num_jobs": args.num_jobs, "progress": True}
        try:
            EnhanceFeatures(extractor, storage_path, LilcomChunkyWriter, **options)(meetings)
        except CorpusError as error:
            failures += error.failures
            if not error.summary:  # nothing was stored
                continue
        cuts = CutSet.from_file(storage_path / "cuts.jsonl.gz")
        if part == "train":  # it is pooled with the headset and single-microphone cuts of the same segments
            cuts = CutSet(cut.with_id(f"{cut.id}-gss") for cut in cuts)
        cuts.to_file(args.manifest_dir / f"cuts_{part}_gss.jsonl.gz")
    if failures:
        raise CorpusError(failures, f"{len(failures)} segments failed and are not in the manifests; run again to retry")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(filename)s:%(lineno)d] %(message)s", level=logging.INFO)
    try:
        compute_fbank_ami_enh(get_args())
    except (InputError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
