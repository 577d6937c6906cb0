"""Who spoke when: simulated meetings to fit and check the diarizer on."""
