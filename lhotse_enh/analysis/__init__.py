"""Who is where, and when: from audio, supervisions or a target to a plan."""
