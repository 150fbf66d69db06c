"""Guest files on Linux's own vPMU, in a nested guest under QEMU."""
