include "parse.pxi"
