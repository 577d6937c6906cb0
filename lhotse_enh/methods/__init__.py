"""The enhancement methods: steered spectra in, gains out."""
