"""Mocks of seven meeting corpora, as they lie on disk, and their manifests as lhotse's own recipes write them."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import textgrid
from lhotse.recipes import ali_meeting, ami, chime6, dipco, icsi, libricss, notsofar1

from tests.corpora import save
from tests.scenes import RATE, desk, hiss, voice

SECONDS = 4.0
TURNS = [(0.1, 1.9), (1.7, 3.6)]  # of two speakers


def talkers(count: int, length: float = 0.12) -> list[np.ndarray]:
    """What a line of microphones hears of each turn."""
    return [
        desk(count, length).place(voice(seat, end - start), seat, start, SECONDS)
        for seat, (start, end) in enumerate(TURNS)
    ]


def devices(number: int, count: int) -> np.ndarray:
    """(number * count, samples): each device is 7 ms further off than the last, and has its own noise."""
    heard = sum(talkers(count))
    audio = np.vstack([np.roll(heard, 112 * device, 1) * 0.9**device for device in range(number)])
    return audio + hiss(audio.shape)


def headsets() -> np.ndarray:
    """A channel for each speaker, with the other 20 dB down."""
    own = np.stack([each[0] for each in talkers(2)])
    return own + 0.1 * np.roll(own[::-1], 90, 1) + hiss(own.shape)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def prepare_ami(corpus: Path, out: Path, mic: str = "mdm") -> tuple[Path, Path]:
    """Two arrays in a file a microphone, one of which is short; or headsets."""
    notes, meetings = corpus / "ami_public_manual_1.6.2", ("ES2002a", "ES2011a", "ES2004a")
    arrays = [f"Array{array}-0{number}" for array in (1, 2) for number in range(1, 9)]
    files = zip(arrays, devices(2, 8), strict=True) if mic == "mdm" else enumerate(headsets())
    for name, samples in files:
        for meeting in meetings:
            path = corpus / meeting / "audio" / f"{meeting}.{name if mic == 'mdm' else f'Headset-{name}'}.wav"
            save(path, samples[: -1366 if name == "Array1-02" else None])
    people = "".join(f'<speaker nxt_agent="{"AB"[n]}" channel="{n}" global_name="FEE00{n}"/>' for n in (0, 1))
    listed = "".join(f'<meeting observation="{meeting}">{people}</meeting>' for meeting in meetings)
    write(notes / "corpusResources" / "meetings.xml", f"<r>{listed}</r>")
    for meeting in meetings:
        for agent, (start, end) in zip("AB", TURNS, strict=True):
            segment = f'<r><segment transcriber_start="{start}" transcriber_end="{end}"/></r>'
            write(notes / "segments" / f"{meeting}.{agent}.segments.xml", segment)
            word = f'<r><w starttime="{start}" endtime="{end}">Yeah</w></r>'
            write(notes / "words" / f"{meeting}.{agent}.words.xml", word)
    ami.prepare_ami(corpus, output_dir=out, mic=mic, partition="full-corpus-asr")
    return _pair(out, f"ami-{mic}_{{}}_dev")


def prepare_icsi(corpus: Path, out: Path, mic: str = "mdm") -> tuple[Path, Path]:
    """Four sphere files, which are not in the order of their channels; or headsets, whose numbers have gaps."""
    notes, meetings = corpus / "transcripts", [icsi.PARTITIONS[part][0] for part in ("train", "dev", "test")]
    names = ["chan0", "chan1", "chan3", "chan6", "chan7", "chanE", "chanF"]
    audio = dict(zip(["chan0", "chan3", *names[3:]], [*headsets(), *devices(4, 2)[::2]], strict=True))
    people = '<Participant Name="me011" Channel="chan0"/><Participant Name="fe016" Channel="chan3"/>'
    channels = "".join(f'<Channel Name="{name}"/>' for name in names)
    preamble = f"<Preamble><Participants>{people}</Participants><Channels>{channels}</Channels></Preamble>"
    listed = "".join(f'<Meeting Session="{meeting}">{preamble}</Meeting>' for meeting in meetings)
    write(notes / "preambles.mrt", f"<r>{listed}</r>")
    for meeting in meetings:
        for name, samples in audio.items():
            save(corpus / "speech" / meeting / f"{name}.sph", samples, format="NIST")
        for agent, speaker, (start, end) in zip("AB", ("me011", "fe016"), TURNS, strict=True):
            times = f'starttime="{start}" endtime="{end}"'
            write(
                notes / "Segments" / f"{meeting}.{agent}.segs.xml", f'<r><segment participant="{speaker}" {times}/></r>'
            )
            write(notes / "Words" / f"{meeting}.{agent}.words.xml", f"<r><w {times}>Yeah</w></r>")
    with patch.object(icsi, "read_sph", lambda path: (soundfile.read(path)[0][None], RATE)):  # it needs sph2pipe
        icsi.prepare_icsi(corpus, output_dir=out, mic=mic)
    return _pair(out, f"icsi-{mic}_{{}}_dev")


def prepare_ali_meeting(corpus: Path, out: Path) -> tuple[Path, Path]:
    """One file of eight channels, and Chinese text."""
    grid = textgrid.TextGrid(maxTime=SECONDS)
    for number, (start, end) in enumerate(TURNS):
        grid.append(textgrid.IntervalTier(f"N_SPK801{number}", maxTime=SECONDS))
        grid[-1].add(start, end, "好的 我们开会")
    for number, part in enumerate(("Train", "Eval", "Test")):
        folder, meeting = corpus / f"{part}_Ali_far", f"R800{number}_M8004"
        save(folder / "audio_dir" / f"{meeting}_MS801.wav", devices(1, 8))
        (folder / "textgrid_dir").mkdir()
        grid.write(str(folder / "textgrid_dir" / f"{meeting}.TextGrid"))
    ali_meeting.prepare_ali_meeting(corpus, out, mic="mdm")
    return _pair(out, "alimeeting-mdm_{}_eval")


def prepare_libricss(corpus: Path, out: Path) -> tuple[Path, Path]:
    """One file of seven channels. The recipe leaves a line's end on each text."""
    for overlap in libricss.OVERLAP_RATIOS:
        (corpus / "for_release" / overlap).mkdir(parents=True)
    session = corpus / "for_release" / "OV10" / "overlap_ratio_10.0_sil0.1_1.0_session0_actual10.1"
    save(session / "record" / "raw_recording.wav", devices(1, 7))
    rows = [
        f"{start}\t{end}\t{who}\t{who}-1-0001\tYEAH\n" for who, (start, end) in zip((121, 1210), TURNS, strict=True)
    ]
    write(session / "transcription" / "meeting_info.txt", "".join(["start\tend\tspeaker\tid\ttext\n", *rows]))
    write(corpus / "for_release" / "all_res.json", json.dumps({session.name: [[800, 60000]]}))
    libricss.prepare_libricss(corpus, out, segmented_cuts=True)
    return _pair(out, "libricss-mdm_{}_all")


def prepare_notsofar(corpus: Path, out: Path) -> tuple[Path, Path]:
    """A device of seven files, whose supervisions have words with their times."""
    meeting = corpus / "benchmark-datasets" / "dev_set" / "240825.1_dev1" / "MTG" / "MTG_30860"
    for number, samples in enumerate(devices(1, 7)):
        save(meeting / "mc_plaza_0" / f"ch{number}.wav", samples)
    turns = [
        {
            "speaker_id": who,
            "start_time": start,
            "end_time": end,
            "text": "Yeah.",
            "word_timing": [["yeah", start, end]],
        }
        for who, (start, end) in zip(("Ernie", "Sarah"), TURNS, strict=True)
    ]
    write(meeting / "gt_transcription.json", json.dumps(turns))
    notsofar1.prepare_notsofar1(corpus, out, mic="mdm")
    return _pair(out, "notsofar1-mdm_{}_dev_set-240825.1_dev1")


def prepare_chime6(corpus: Path, out: Path, mic: str = "mdm", reference: bool = False) -> tuple[Path, Path]:
    """Six devices of four files, the last of which stops early; or two binaural headsets."""
    for number, samples in enumerate(devices(6, 4)):
        name = f"S02_U0{number // 4 + 1}.CH{number % 4 + 1}.wav"
        save(corpus / "audio" / "dev" / name, samples[: 3 * RATE if number >= 20 else None])
    for number, samples in enumerate(headsets()):
        ears = np.stack([samples, np.roll(samples, 1)])
        save(corpus / "audio" / "dev" / f"S02_P0{number}.wav", ears + hiss(ears.shape, seed=number + 1))
    turns = [
        {
            "speaker": f"P0{n}",
            "start_time": _clock(start),
            "end_time": _clock(end),
            "words": "Yeah.",
            "ref": f"U0{n + 2}",
        }
        | {"location": "kitchen"}
        for n, (start, end) in enumerate(TURNS)
    ]
    write(corpus / "transcriptions" / "dev" / "S02.json", json.dumps(turns))
    with patch.dict(chime6.DATASET_PARTS, dev=["S02"]):
        chime6.prepare_chime6(corpus, out, "dev", mic, use_reference_array=reference)
    return _pair(out, f"chime6-{mic}{'-ref' * reference}_{{}}_dev")


def prepare_dipco(corpus: Path, out: Path) -> tuple[Path, Path]:
    """Five devices of seven files."""
    turns = [
        {
            "speaker_id": f"P0{n}",
            "words": "Yeah.",
            "gender": "female",
            "nativeness": "native",
            "mother_tongue": "English",
        }
        | {"start_time": {"close-talk": _clock(start)}, "end_time": {"close-talk": _clock(end)}}
        for n, (start, end) in enumerate(TURNS)
    ]
    for part, session in (("dev", "S02"), ("eval", "S01")):
        for number, samples in enumerate(devices(5, 7)):
            save(corpus / "audio" / part / f"{session}_U0{number // 7 + 1}.CH{number % 7 + 1}.wav", samples)
        write(corpus / "transcriptions" / part / f"{session}.json", json.dumps(turns))
    with patch.dict(dipco.DATASET_PARTS, dev=["S02"], eval=["S01"]):
        dipco.prepare_dipco(corpus, out)
    return _pair(out, "dipco-mdm_{}_dev")


def _pair(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name.format('recordings')}.jsonl.gz", folder / f"{name.format('supervisions')}.jsonl.gz"


def _clock(seconds: float) -> str:
    return f"0:00:{seconds:05.2f}"
