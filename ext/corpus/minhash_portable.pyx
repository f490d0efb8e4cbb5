include "minhash.pxi"
